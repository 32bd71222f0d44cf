#include "fiber.h"

#include "sanitizer.h"

#include <cstdint>
#include <new>
#include <sys/mman.h>

#ifndef CUDASIM_UCONTEXT
// Pushes the registers that a call preserves, changes stacks and pops them.
extern "C" void cudasim_switch(void **from, void *to);
asm(R"(
    .pushsection .text
    .hidden cudasim_switch
    .type cudasim_switch, @function
cudasim_switch:
    pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
    ret
    .size cudasim_switch, . - cudasim_switch
    .popsection
)");
#endif

namespace cudasim
{

constexpr size_t stack_bytes = size_t{256} << 10, guard_bytes = size_t{64} << 10;

static Fiber *leaving, *arriving;

void Fiber::start(void (*entry)())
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
    // Six registers, the address to go on at, and a return address for begin that ends backtraces.
    auto *frame = reinterpret_cast<uintptr_t *>(stack + size) - 8;
    frame[5] = frame[7] = 0;
    frame[6] = reinterpret_cast<uintptr_t>(&begin);
    saved = frame;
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
    leaving = this;
    arriving = &next;
#ifdef CUDASIM_ASAN
    __sanitizer_start_switch_fiber(&fake_stack, next.bottom, next.size);
#endif
#ifdef CUDASIM_UCONTEXT
    swapcontext(&context, &next.context);
#else
    cudasim_switch(&saved, next.saved);
#endif
    arrive();
}

} // namespace cudasim
