// Preloaded by tests only. It lets ggml's SYCL backend take Intel's OpenCL CPU device for a GPU.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define IS_GPU _ZNK4sycl3_V16device6is_gpuEv
#define FREE _ZN4sycl3_V14freeEPvRKNS0_5queueERKNS0_6detail13code_locationE
#define WAIT _ZN4sycl3_V15queue10wait_proxyERKNS0_6detail13code_locationE
#define MASKED_POWN_32 _Z4pownDv32_fDv32_iS_
#define TEXT(name) #name

enum { MAX_COMPUTE_UNITS = 0x1002, MAX_WORK_GROUP_SIZE = 0x1004 };

// ggml's libraries are loaded with RTLD_LOCAL, so RTLD_NEXT does not find theirs.
static void *find(const char *library, const char *name) { return dlsym(dlopen(library, RTLD_LAZY), name); }
#define OPENCL(name) ((__typeof__(&name))find("libOpenCL.so.1", #name))
#define SYCL(name) ((__typeof__(&name))find(SYCL_LIBRARY, TEXT(name)))

// sycl::device::is_gpu(). oneMKL and the runtime must still see a CPU.
bool IS_GPU(const void *device) {
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "ggml-sycl")) return true;
    return SYCL(IS_GPU)(device);
}

// sycl::free() and sycl::queue::wait(). On a CPU, oneMKL reads a batched product's sizes only when
// the product runs, and ggml's pool of host memory may have freed them by then.
void WAIT(void *queue, const void *place);
void FREE(void *memory, void *queue, const void *place) {
    SYCL(WAIT)(queue, place);
    SYCL(FREE)(memory, queue, place);
}

// The CPU's compiler rejects the options that are meant for the GPU's.
int clBuildProgram(void *program, unsigned count, void *devices, const char *options, void *notify, void *data) {
    (void)options;
    return OPENCL(clBuildProgram)(program, count, devices, "", notify, data);
}

int clCompileProgram(void *program, unsigned count, void *devices, const char *options, unsigned header_count,
                     void *headers, void *names, void *notify, void *data) {
    (void)options;
    return OPENCL(clCompileProgram)(program, count, devices, "", header_count, headers, names, notify, data);
}

// The kernels assume a GPU's limits: 16 compute units or more, and work-groups of 1024 at most.
int clGetDeviceInfo(void *device, unsigned name, size_t size, void *value, size_t *used) {
    const int status = OPENCL(clGetDeviceInfo)(device, name, size, value, used);
    if (status == 0 && value && name == MAX_COMPUTE_UNITS) *(unsigned *)value = 160;
    if (status == 0 && value && name == MAX_WORK_GROUP_SIZE) *(size_t *)value = 1024;
    return status;
}

// Without AVX-512 the runtime lacks this function, so the attention kernels that name it do not link.
// They call it only for ALiBi, which the tests leave out.
void MASKED_POWN_32(void) { abort(); }
