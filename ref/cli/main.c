/* The `lockstep` program. */
#include <stdio.h>

int main(void)
{
    return puts("lockstep " LKS_RELEASE) < 0;
}
