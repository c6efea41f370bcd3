/* Starts a Cortex-M, and calls main. */

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern char data_image[], data_start[], data_end[], bss_start[], end[], stack_top[];
int main(void);
void initialise_monitor_handles(void);

void reset(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xe000ed88 = 0xf << 20; /* turns the FPU on */
    __asm__ volatile("dsb; isb" ::: "memory");
#endif
    memcpy(data_start, data_image, data_end - data_start);
    memset(bss_start, 0, end - bss_start);
    initialise_monitor_handles();
    const int status = main();
    fflush(NULL);
    _exit(status);
}

static void fault(void) {
    _exit(255);
}

__attribute__((used, section(".vectors"))) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
