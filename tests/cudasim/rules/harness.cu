#include "harness.cuh"

#include <string>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

void configure(const char *settings)
{
    ck_assert_msg(!*cudasim_violation(), "%s", cudasim_violation());
    ck_assert(cudasim_configure(settings));
}

void assert_caught(const char *rule, int line)
{
    const std::string violation = cudasim_violation();
    ck_assert_msg(violation.rfind(rule + std::string(": "), 0) == 0,
                  "line %d: wanted a violation of %s, got \"%s\"", line, rule, violation.c_str());
    ck_assert(cudasim_configure(""));
}

cudaStream_t new_stream()
{
    cudaStream_t stream = nullptr;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

cudaEvent_t new_event(unsigned flags)
{
    cudaEvent_t event = nullptr;
    OK(cudaEventCreateWithFlags(&event, flags));
    return event;
}

bool crashes(void (*body)())
{
    const pid_t child = fork();
    if (child == 0) {
        const rlimit no_core = {0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        close(STDERR_FILENO);
        body();
        _exit(0);
    }
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return status != 0;
}

static void start_test()
{
    unsetenv("CUDASIM");
    configure("violations=count");
}

static void end_test()
{
    configure("");
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start_test, end_test);
    add_kernel_tests(tests);
    add_instruction_tests(tests);
    add_runtime_tests(tests);
    add_blas_tests(tests);
    add_nccl_tests(tests);
    add_nccl_lifetime_tests(tests);
}
