// Stands in for both the CUDA driver and CUPTI. "Device memory" is the host's, and a launch calls
// whatever function the test has given for the kernel.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int site; const char *name; void *arguments; int *result; const char *symbol; } Data;
typedef struct { const char *name; size_t *sizes; void *module; int (*body)(void **); } Kernel;

static const char *names[] = {"cuLaunchKernel", "cuLaunchKernelEx", "cuModuleLoadData",
    "cuModuleGetGlobal_v2", "cuTensorMapEncodeTiled", "cuStreamBeginCapture_v2", "cuStreamEndCapture"};
enum { COUNT = sizeof names / sizeof *names };
static int enabled[COUNT], allocated;
static void (*callback)(void *, int, unsigned, Data *);
static struct { char *start; size_t size; } allocations[64];

int cuptiSubscribe(void **handle, void *function, void *user) {
    if (callback) return 39;
    callback = function;
    return 0;
}
int cuptiUnsubscribe(void *handle) { callback = 0; return 0; }
int cuptiEnableCallback(int on, void *handle, int domain, unsigned id) { enabled[id] = on; return 0; }
int cuptiGetCallbackName(int domain, unsigned id, const char **name) {
    if (id >= COUNT) return 1;
    *name = names[id];
    return 0;
}

// Reports a call with this struct of arguments. For a launch, `kernel` runs in between.
int fakeCall(const char *name, void *arguments, Kernel *kernel, void **parameters) {
    int id = 0, result = 0;
    while (strcmp(names[id], name)) id++;
    Data data = {0, name, arguments, &result, kernel ? kernel->name : 0};
    if (callback && enabled[id]) callback(0, 1, id, &data);
    if (kernel) result = kernel->body(parameters);
    data.site = 1;
    if (callback && enabled[id]) callback(0, 1, id, &data);
    return result;
}

void *fakeAllocate(size_t size) {
    allocations[allocated].size = size;
    return allocations[allocated++].start = calloc(size, 1);
}

int cuMemGetAddressRange_v2(char **start, size_t *size, char *address) {
    for (int n = 0; n < allocated; n++)
        if ((size_t)(address - allocations[n].start) < allocations[n].size) {
            *start = allocations[n].start;
            *size = allocations[n].size;
            return 0;
        }
    return 500;
}

int cuFuncGetParamInfo(Kernel *kernel, size_t index, size_t *offset, size_t *size) {
    *offset = 0;
    return !(*size = kernel->sizes[index]);
}
int cuFuncGetModule(void **module, Kernel *kernel) { *module = kernel->module; return 0; }
// A module is the address of its only variable, which has four bytes.
int cuModuleGetGlobal_v2(void **start, size_t *size, void *module, const char *name) {
    *start = module;
    *size = 4;
    return module ? 0 : 500;
}
int cuKernelGetParamInfo(void) { return 400; }
int cuKernelGetLibrary(void) { return 400; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 9 : 0; return 0; }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size, void *stream) { return !memcpy(to, from, size); }
int cuStreamSynchronize(void *stream) { return 0; }
