// Stacks that take turns on one thread.
#ifndef CUDASIM_FIBER_H
#define CUDASIM_FIBER_H

#include <cstddef>

// swapcontext makes a system call, which costs a hundred times the rest of a barrier.
#if !defined(__x86_64__) || defined(__AVX512F__) || defined(CUDASIM_UCONTEXT)
#include <ucontext.h>
#ifndef CUDASIM_UCONTEXT
#define CUDASIM_UCONTEXT
#endif
#endif

namespace cudasim
{

class Fiber
{
  public:
    // Gives the fiber a stack, on which it will call `entry`. That must never return. A fiber that
    // has not been started stands for the host thread itself.
    void start(void (*entry)());
    // Suspends the running fiber, which is this one.
    void switch_to(Fiber &next);

  private:
    static void begin();
    void arrive();

    void (*body)() = nullptr;
    char *stack = nullptr;
    // For AddressSanitizer.
    const void *bottom = nullptr;
    size_t size = 0;
    [[maybe_unused]] void *fake_stack = nullptr;
#ifdef CUDASIM_UCONTEXT
    ucontext_t context{};
#else
    struct Registers {
        void *stack, *frame, *instruction;
    } saved{};
#endif
};

} // namespace cudasim

#endif
