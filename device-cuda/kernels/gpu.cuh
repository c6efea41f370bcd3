// What only a GPU has. The test double brings its own version of this file, and of no other.

#define DEVICE __device__ __forceinline__
#define KERNEL(args) \
    extern "C" __global__ __launch_bounds__(BLOCK) void NAME(const __grid_constant__ Args args)

DEVICE float from_f16(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE unsigned short to_f16(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
