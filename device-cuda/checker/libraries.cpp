// A mock of NVIDIA's three libraries, for the code below the seam. It runs no kernel. Uploads take
// effect as late as a stream allows, and the variable MOCK_FAILS makes one function fail. The macro
// CUDA is its major version; OUTDATED drops a function, and NO_POOLS the GPU's memory pools.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int status(const char *function) {
    char name[64];
    int code;
    const char *fails = getenv("MOCK_FAILS");
    return fails && sscanf(fails, "%63s %d", name, &code) == 2 && !strcmp(name, function) ? code : 0;
}

static struct { void *to; const void *from; size_t bytes; } queue[4096];
static size_t queued, done;
static int handles;
// The thread's stack of contexts. The addresses of these two stand for contexts.
static char primary, neighbour;
static void *contexts[16];
static size_t depth;
#ifdef NO_POOLS
constexpr bool HAS_POOLS = false;
#else
constexpr bool HAS_POOLS = true;
#endif
constexpr size_t CAPACITY = 1 << 30;

static void drain(size_t until) {
    for (; done < until; done++) memcpy(queue[done].to, queue[done].from, queue[done].bytes);
}

static void *make(size_t bytes = sizeof(size_t)) { return handles++, calloc(bytes, 1); }
static void destroy(void *handle) { handles--, drain(queued), free(handle); }

// Whether or not opening failed, each handle must have been given back once.
__attribute__((destructor)) static void count_handles() {
    if (handles != 0) fprintf(stderr, "%d handles leak\n", handles), _Exit(1);
}

#define MOCK(name, parameters, ...)                    \
    extern "C" int name parameters {                   \
        if (int code = status(#name)) return code;     \
        __VA_ARGS__;                                   \
        return 0;                                      \
    }

// A function that acts on the current context, which must then be the GPU's primary one.
#define INNER(name, parameters, ...) \
    MOCK(name, parameters, if (contexts[depth] != &primary) fprintf(stderr, #name " in another context\n"); __VA_ARGS__)

MOCK(cuInit, (unsigned))
// The real NVRTC asks the driver for this, and goes on without it.
MOCK(cuGetExportTable, (), return 801)
MOCK(cuGetErrorName, (int code, const char **name), *name = code == 719 ? "CUDA_ERROR_LAUNCH_FAILED" : nullptr)
MOCK(cuDriverGetVersion, (int *version), *version = CUDA * 1000)
MOCK(cuDeviceGetCount, (int *count), *count = 1)
MOCK(cuDeviceGet, (int *device, int ordinal), *device = ordinal)
MOCK(cuDeviceGetName, (char *name, int, int), strcpy(name, "mock"))
// Attributes 75 and 76 are the compute capability, and 115 tells of pools.
MOCK(cuDeviceGetAttribute, (int *value, int which, int), *value = which == 115 ? HAS_POOLS : which == 76 ? 0 : 9)
MOCK(cuDevicePrimaryCtxRetain, (void **context, int), handles++, *context = &primary)
MOCK(cuDevicePrimaryCtxRelease_v2, (int), handles--)
MOCK(cuCtxCreate_v2, (void **context, unsigned, int), *context = contexts[++depth] = &neighbour)
MOCK(cuCtxGetCurrent, (void **context), *context = contexts[depth])
MOCK(cuCtxPushCurrent_v2, (void *context), contexts[++depth] = context)
MOCK(cuCtxPopCurrent_v2, (void **context), *context = contexts[depth--])
INNER(cuStreamCreate, (void **stream, unsigned), *stream = make())
INNER(cuStreamDestroy_v2, (void *stream), destroy(stream))
INNER(cuStreamSynchronize, (void *), drain(queued))
INNER(cuMemPoolCreate, (void **pool, void *), if (!HAS_POOLS) return 801; *pool = make())
INNER(cuMemPoolDestroy, (void *pool), destroy(pool))
INNER(cuMemPoolSetAttribute, (void *, int, void *))
INNER(cuMemPoolTrimTo, (void *, size_t))
INNER(cuMemGetInfo_v2, (size_t *free, size_t *total), *free = *total = CAPACITY)
INNER(cuMemAllocFromPoolAsync, (void **block, size_t bytes, void *, void *), if (bytes > CAPACITY) return 2; *block = make(bytes))
INNER(cuMemFreeAsync, (void *block, void *), destroy(block))
INNER(cuMemAlloc_v2, (void **block, size_t bytes), if (bytes > CAPACITY) return 2; *block = make(bytes))
INNER(cuMemFree_v2, (void *block), if (done < queued) fputs("freed before queued work\n", stderr); destroy(block))
INNER(cuMemHostAlloc, (void **block, size_t bytes, unsigned), *block = make(bytes))
INNER(cuMemFreeHost, (void *block), destroy(block))
INNER(cuMemcpyHtoDAsync_v2, (void *to, void *from, size_t bytes, void *), queue[queued++] = {to, from, bytes})
INNER(cuMemcpyDtoHAsync_v2, (void *to, void *from, size_t bytes, void *), drain(queued), memcpy(to, from, bytes))
INNER(cuEventCreate, (void **event, unsigned), *event = make())
INNER(cuEventDestroy_v2, (void *event), destroy(event))
INNER(cuEventRecord, (size_t *event, void *), *event = queued)
INNER(cuEventSynchronize, (size_t *event), drain(*event))
INNER(cuModuleLoadData, (void **module, char *image), if (memcmp(image, "\177ELF", 4)) return 200; *module = make())
INNER(cuModuleUnload, (void *module), destroy(module))
INNER(cuModuleGetFunction, (void **function, void *module, char *), *function = module)
// A graph's one node stands for all of them.
static bool is_capturing;
static void *node = &node;
INNER(cuStreamBeginCapture_v2, (void *, int), if (is_capturing) return 401; is_capturing = true)
INNER(cuStreamGetCaptureInfo_v2, (void *, int *state, void *, void *, void ***nodes, size_t *count), *state = *count = is_capturing, *nodes = &node)
INNER(cuStreamEndCapture, (void *, void **graph), if (!is_capturing) return 401; is_capturing = false, *graph = make())
INNER(cuGraphInstantiateWithFlags, (void **executable, void *, size_t), *executable = make())
INNER(cuGraphExecKernelNodeSetParams, (void *, void *changed, void *), if (changed != node) fputs("no such node\n", stderr))
INNER(cuGraphLaunch, (void *, void *), if (is_capturing) return 900)
INNER(cuGraphExecDestroy, (void *executable), destroy(executable))
INNER(cuGraphDestroy, (void *graph), destroy(graph))
#ifndef OUTDATED
INNER(cuLaunchKernel, ())
#endif

extern "C" const char *cublasGetStatusName(int) { return "CUBLAS_STATUS_EXECUTION_FAILED"; }
MOCK(cublasGetProperty, (int, int *major), *major = CUDA)
INNER(cublasCreate_v2, (void **handle), *handle = make())
INNER(cublasDestroy_v2, (void *handle), destroy(handle))
INNER(cublasSetStream_v2, (void *, void *))
INNER(cublasSetMathMode, (void *, int))
INNER(cublasGemmEx, ())
INNER(cublasGemmStridedBatchedEx, ())

// An NVRTC that knows no GPU, so that the error tells which version was loaded.
MOCK(nvrtcVersion, (int *major, int *minor), *major = CUDA, *minor = 0)
MOCK(nvrtcGetNumSupportedArchs, (int *count), *count = 0)
MOCK(nvrtcGetSupportedArchs, ())
MOCK(nvrtcGetErrorString, ())
MOCK(nvrtcCreateProgram, ())
MOCK(nvrtcCompileProgram, ())
MOCK(nvrtcDestroyProgram, ())
MOCK(nvrtcGetProgramLogSize, ())
MOCK(nvrtcGetProgramLog, ())
MOCK(nvrtcGetCUBINSize, ())
MOCK(nvrtcGetCUBIN, ())
MOCK(nvrtcGetPTXSize, ())
MOCK(nvrtcGetPTX, ())
