#include "fiber.h"

#include "sanitizer.h"

#include <cstdint>
#include <new>
#include <sys/mman.h>

namespace cudasim
{

constexpr size_t stack_bytes = size_t{256} << 10, guard_bytes = size_t{64} << 10;

[[maybe_unused]] static Fiber *leaving, *arriving;

[[gnu::noinline]] void Fiber::start(void (*entry)())
{
    if (!stack) {
        void *mapping = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (mapping == MAP_FAILED || mprotect(mapping, guard_bytes, PROT_NONE) != 0)
            throw std::bad_alloc();
        stack = static_cast<char *>(mapping) + guard_bytes;
    }
    allow(stack, stack_bytes);
    body = entry;
    bottom = stack;
    // Stacks whose tops share their low address bits would fight over a few cache sets.
    static size_t started;
    size = stack_bytes - started++ % 64 * 320;
#ifdef CUDASIM_UCONTEXT
    getcontext(&context);
    context.uc_stack = {stack, 0, size};
    makecontext(&context, begin, 0);
#else
    // The return address of begin, which ends backtraces.
    auto *top = reinterpret_cast<void **>(stack + size) - 1;
    *top = nullptr;
    saved = {top, nullptr, reinterpret_cast<void *>(&begin)};
#endif
}

void Fiber::begin()
{
    arriving->arrive();
    arriving->body();
}

void Fiber::arrive()
{
#ifdef CUDASIM_ASAN
    __sanitizer_finish_switch_fiber(fake_stack, &leaving->bottom, &leaving->size);
#endif
}

void Fiber::switch_to(Fiber &next)
{
    arriving = &next;
#ifdef CUDASIM_ASAN
    leaving = this;
    __sanitizer_start_switch_fiber(&fake_stack, next.bottom, next.size);
#endif
#ifdef CUDASIM_UCONTEXT
    swapcontext(&context, &next.context);
#else
    // The compiler saves those other registers that are in use.
    Registers *from = &saved, *to = &next.saved;
    asm volatile("leaq 1f(%%rip), %%rax\n"
                 "movq %%rsp, (%0); movq %%rbp, 8(%0); movq %%rax, 16(%0)\n"
                 "movq (%1), %%rsp; movq 8(%1), %%rbp; jmpq *16(%1)\n"
                 "1:"
                 : "+D"(from), "+S"(to)
                 :
                 : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
                   "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
                   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
#endif
    arrive();
}

} // namespace cudasim
