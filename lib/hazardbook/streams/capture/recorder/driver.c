// The calls that the recorder itself makes to the CUDA driver. The constants are from cuda.h.

enum { INVALID_VALUE = 1, NOT_READY = 600, NOT_SUPPORTED = 801 };  // statuses
enum { LEGACY = 1, PER_THREAD = 2 };                               // the default streams' handles
enum { NON_BLOCKING = 1, RELAXED_CAPTURE = 2 };
enum { PAGEABLE, PINNED, DEVICE, ARRAY };  // types of memory

#define DRIVER_FUNCTIONS(X)                                                                     \
  X(cuCtxGetCurrent, Word*)                                                                     \
  X(cuCtxPushCurrent_v2, Word)                                                                  \
  X(cuCtxPopCurrent_v2, Word*)                                                                  \
  X(cuCtxGetDevice, int*)                                                                       \
  X(cuDeviceGetAttribute, int*, int, int)                                                       \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                    \
  X(cuPointerGetAttributes, unsigned, const int*, void**, Word)                                 \
  X(cuMemGetAddressRange_v2, Word*, Word*, Word)                                                \
  X(cuMemAlloc_v2, Word*, Word)                                                                 \
  X(cuMemHostAlloc, Word*, Word, unsigned)                                                      \
  X(cuMemFreeHost, Word)                                                                        \
  X(cuMemsetD8Async, Word, unsigned char, Word, Word)                                           \
  X(cuMemsetD32Async, Word, unsigned, Word, Word)                                               \
  X(cuStreamCreate, Word*, unsigned)                                                            \
  X(cuStreamGetFlags, Word, unsigned*)                                                          \
  X(cuStreamGetCtx_v2, Word, Word*, Word*)                                                      \
  X(cuStreamQuery, Word)                                                                        \
  X(cuStreamSynchronize, Word)                                                                  \
  X(cuStreamWaitEvent, Word, Word, unsigned)                                                    \
  X(cuStreamGetCaptureInfo, Word, int*, Word*)                                                  \
  X(cuStreamGetCaptureInfo_v3, Word, int*, Word*, Word*, const Word**, const void**, Word*)     \
  X(cuEventRecord, Word, Word)                                                                  \
  X(cuEventQuery, Word)                                                                         \
  X(cuModuleLoadData, Word*, const void*)                                                       \
  X(cuModuleGetFunction, Word*, Word, const char*)                                              \
  X(cuLaunchKernel, Word, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    Word, void**, void**)                                                                       \
  X(cuFuncGetParamInfo, Word, Word, Word*, Word*)                                               \
  X(cuKernelGetParamInfo, Word, Word, Word*, Word*)                                             \
  X(cuFuncGetName, const char**, Word)                                                          \
  X(cuKernelGetName, const char**, Word)                                                        \
  X(cuFuncGetModule, Word*, Word)                                                               \
  X(cuKernelGetLibrary, Word*, Word)                                                            \
  X(cuFuncGetAttribute, int*, int, Word)                                                        \
  X(cuKernelGetAttribute, int*, int, Word, int)                                                 \
  X(cuGraphGetNodes, Word, Word*, Word*)                                                        \
  X(cuGraphGetEdges_v2, Word, Word*, Word*, void*, Word*)                                       \
  X(cuGraphNodeGetType, Word, int*)                                                             \
  X(cuGraphKernelNodeGetParams_v2, Word, void*)                                                 \
  X(cuGraphMemcpyNodeGetParams, Word, void*)                                                    \
  X(cuGraphMemsetNodeGetParams, Word, void*)                                                    \
  X(cuGraphMemAllocNodeGetParams, Word, void*)                                                  \
  X(cuGraphChildGraphNodeGetGraph, Word, Word*)                                                 \
  X(cuGraphEventRecordNodeGetEvent, Word, Word*)                                                \
  X(cuGraphEventWaitNodeGetEvent, Word, Word*)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
DRIVER_FUNCTIONS(DECLARE)

static int not_supported(void) { return NOT_SUPPORTED; }

// A function that this driver is too old to have then fails like any other.
static void load_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW), *found;
#define LOAD(name, ...) name = (found = dlsym(library, #name)) ? found : (void*)not_supported;
  DRIVER_FUNCTIONS(LOAD)
}

// Between these two, our calls do not invalidate a graph that another stream is capturing.
static int relax_capture(void) {
  int mode = RELAXED_CAPTURE;
  cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}
static void restore_capture(int mode) { cuThreadExchangeStreamCaptureMode(&mode); }

// Whether the stream finished its work in that time, with no error.
static bool wait_until_idle(Word stream, double seconds) {
  const double deadline = now() + seconds;
  int status;
  while ((status = cuStreamQuery(stream)) == NOT_READY && now() < deadline) {
  }
  return !status;
}

// A number above 0 for the graph capture that the stream is in, or 0 if it is in none.
static Word capture_id(Word stream) {
  int status = 0;
  Word id = 0;
  if (stream != LEGACY) cuStreamGetCaptureInfo(stream, &status, &id);
  return status ? id + 1 : 0;
}

static int current_device(void) {
  int device = -1;
  cuCtxGetDevice(&device);
  return device;
}

enum { CHUNK_BYTES = 2 << 20 };  // the driver packs small allocations into chunks of this size

// What the driver knows of an address. The driver writes only the low half of some fields.
typedef struct {
  Word type, is_managed, device;
  Word start, size;  // of the allocation, or of the reservation if the program maps memory itself
  Word access, pool;
  Word mapping_start, mapping_size;
} Memory;

static Memory memory_at(Word address) {
  static const int ATTRIBUTES[] = {2, 8, 9, 11, 12, 16, 17, 19, 18};  // in the order of the fields
  enum { FIELDS = sizeof(Memory) / sizeof(Word) };
  Memory memory = {};
  void* answers[FIELDS];
  for (int n = 0; n < FIELDS; ++n) answers[n] = (Word*)&memory + n;
  cuPointerGetAttributes(FIELDS, ATTRIBUTES, answers, address);
  return memory;
}
