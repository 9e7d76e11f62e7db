// A libcuda.so.1 and a CUPTI in one, for the tests. It answers the recorder's questions from tables
// that stand_in.py fills, and `hear` gives the recorder one of the program's calls. It shows what
// the recorder does with the driver's answers, and nothing about a real GPU.
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t Word;
enum { INVALID_VALUE = 1, INVALID_HANDLE = 400, NOT_READY = 600 };
// A stream's handle says what it is. The stream BUSY never finishes, and nor does such an event.
enum {
  NON_BLOCKING = 0x100,
  GREEN = 0x200,
  BUSY = 0x400,
  CONTEXT = 0x7000,
  GREEN_CONTEXT = 0x7100
};
enum { CHECKSUM = 1, MOST = 256 };

typedef struct {
  Word start, size, type, reservation, reserved, is_registered;
} Mapping;
typedef struct {
  const char* name;
  Word count, sizes[8], is_a_cukernel, module, built_for;
} Kernel;
typedef struct {
  Word type, parameters[32];
} Node;
typedef struct {
  Word nodes, edges, node[MOST], from[MOST], to[MOST];
} Graph;

Mapping mappings[MOST];
Word capturing[MOST], last_node;  // the first is by the low byte of a stream's handle
Word shares_page_tables, has_no_parameters, context_status, edge_data;
Word launches[MOST][4],
    launch_count;  // our own: the kernel, the stream, its first word, its blocks

// ---- CUPTI ----

static void (*callback)(void*, int, unsigned, void*);
static char is_enabled[MOST];

const char* names[MOST] = {
    "",
    "cuLaunchKernel",
    "cuLaunchKernelEx",
    "cuLaunchHostFunc",
    "cuLaunchGrid",
    "cuMemsetD8Async",
    "cuMemcpyAsync",
    "cuMemcpy",
    "cuMemcpy2DAsync_v2",
    "cuMemcpyBatchAsync",
    "cuEventRecord",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuStreamWaitEvent",
    "cuStreamSynchronize",
    "cuCtxSynchronize",
    "cuStreamDestroy_v2",
    "cuGreenCtxRecordEvent",
    "cuGreenCtxWaitEvent",
    "cuStreamWriteValue32_v2",
    "cuStreamWaitValue32_v2",
    "cuStreamBatchMemOp_v2",
    "cuMemAlloc_v2",
    "cuMemAllocAsync",
    "cuMemHostAlloc",
    "cuMemFree_v2",
    "cuMemFreeHost",
    "cuMemMap",
    "cuMemUnmap",
    "cuStreamBeginCapture_v2",
    "cuStreamEndCapture",
    "cuGraphAddNode",
    "cuGraphLaunch",
    "cuGraphKernelNodeSetParams_v2",
    "cuGraphInstantiateWithFlags",
    "cuGraphExecUpdate_v2",
    "cuGraphExecKernelNodeSetParams_v2",
    "cuGraphNodeSetEnabled",
    "cuGraphExecDestroy",
    "cuModuleLoadData",
};

int cuptiGetCallbackName(int domain, unsigned id, const char** name) {
  return !(*name = id < MOST ? names[id] : 0);
}
int cuptiSubscribe(void** subscriber, void* given, void* user) {
  return callback ? 39 : (callback = given, 0);
}
int cuptiEnableCallback(int on, void* subscriber, int domain, unsigned id) {
  return is_enabled[id] = on, 0;
}
int cuptiUnsubscribe(void* subscriber) { return callback = 0, memset(is_enabled, 0, MOST), 0; }

typedef struct {
  unsigned id;
  void* data;
} Heard;

void hear(Heard* heard) {
  if (is_enabled[heard->id]) callback(0, 1, heard->id, heard->data);
}

static void* hear_whole_call(void* heard) {
  for (int* is_returning = ((Heard*)heard)->data; *is_returning < 2; ++*is_returning) hear(heard);
  return 0;
}

void hear_on_another_thread(Heard* heard) {
  pthread_t thread;
  pthread_create(&thread, 0, hear_whole_call, heard), pthread_join(thread, 0);
}

// Each of a chain of libraries calls the next, and the last calls the driver.
void through(void (**chain)(void*, Heard*), Heard* heard) {
  if (*chain)
    (*chain)(chain + 1, heard);
  else
    hear_whole_call(heard);
}

static void* write_a_byte(void* address) { return *(volatile char*)address = 1, NULL; }

void write_on_another_thread(void* address) {
  pthread_t thread;
  pthread_create(&thread, 0, write_a_byte, address), pthread_join(thread, 0);
}

int cuInit(unsigned flags) {
  const char* path = getenv("CUDA_INJECTION64_PATH");
  void* library = path ? dlopen(path, RTLD_NOW) : 0;
  if (library) ((int (*)(void))dlsym(library, "InitializeInjection"))();
  return 0;
}

// ---- Memory ----

static Mapping* mapping_at(Word address) {
  for (Mapping* each = mappings; each < mappings + MOST; ++each)
    if (address - each->start < each->size) return each;
  return 0;
}

int cuPointerGetAttributes(unsigned count, int* keys, void** answers, Word address) {
  for (const Mapping* it = mapping_at(address); it && count--;) {
    if (keys[count] == 2) *(int*)answers[count] = it->type;
    if (keys[count] == 11) *(Word*)answers[count] = it->reservation;
    if (keys[count] == 12) *(Word*)answers[count] = it->reserved;
    if (keys[count] == 16) *(int*)answers[count] = 3;
    if (keys[count] == 18) *(Word*)answers[count] = it->is_registered ? 3 << 12 : 2 << 20;
  }
  return 0;
}

int cuMemGetAddressRange_v2(Word* start, Word* size, Word address) {
  const Mapping* it = mapping_at(address);
  return it ? (*start = it->start, *size = it->size, 0) : INVALID_VALUE;
}

int cuMemAlloc_v2(void** address, Word size) { return !(*address = calloc(1, size)); }
int cuMemHostAlloc(void** address, Word size, unsigned flags) {
  return cuMemAlloc_v2(address, size);
}
int cuMemFreeHost(void* address) { return free(address), 0; }
int cuMemsetD8Async(char* at, unsigned char byte, Word count, Word stream) {
  return !memset(at, byte, count);
}
int cuMemsetD32Async(uint32_t* at, uint32_t word, Word count, Word stream) {
  while (count--) at[count] = word;
  return 0;
}

// ---- Contexts, streams and events ----

int cuCtxGetDevice(int* device) { return *device = 0; }
int cuCtxSynchronize(void) { return context_status; }
int cuDeviceGetAttribute(int* answer, int key, int device) {
  return *answer = key == 100 && shares_page_tables, 0;
}
int cuStreamCreate(Word* stream, unsigned flags) { return *stream = NON_BLOCKING + 0xFF, 0; }
int cuStreamGetFlags(Word stream, unsigned* flags) { return *flags = !!(stream & NON_BLOCKING), 0; }
int cuStreamGetCtx_v2(Word stream, Word* context, Word* green) {
  return *context = CONTEXT, *green = stream & GREEN ? GREEN_CONTEXT : 0, 0;
}
int cuStreamQuery(Word stream) {
  if (capturing[stream % MOST]) abort();  // it would invalidate the capture
  return stream & BUSY ? NOT_READY : 0;
}
int cuStreamSynchronize(Word stream) { return 0; }
int cuEventQuery(Word event) { return event & BUSY ? NOT_READY : 0; }
int cuStreamGetCaptureInfo(Word stream, int* status, Word* id) {
  return *status = !!(*id = capturing[stream % MOST]), 0;
}
int cuStreamGetCaptureInfo_v3(Word stream, int* status, Word* id, Word* graph, Word** nodes,
                              void* edges, Word* count) {
  return *nodes = &last_node, *count = 1, 0;
}

// ---- Kernels ----

static int parameter(const Kernel* kernel, Word number, Word* offset, Word* size) {
  if (has_no_parameters) return 801;
  if (number >= kernel->count) return INVALID_VALUE;
  for (*offset = 0, *size = kernel->sizes[number]; number--;)
    *offset += (kernel->sizes[number] + 7) / 8 * 8;
  return 0;
}

#define FOR_BOTH_HANDLES(Sort, is_wrong, GetModule)                          \
  int cu##Sort##GetParamInfo(Kernel* it, Word n, Word* offset, Word* size) { \
    return is_wrong ? INVALID_HANDLE : parameter(it, n, offset, size);       \
  }                                                                          \
  int cu##Sort##GetName(const char** name, Kernel* it) {                     \
    return is_wrong ? INVALID_HANDLE : !(*name = it->name);                  \
  }                                                                          \
  int cu##Sort##GetModule(Word* module, Kernel* it) {                        \
    return is_wrong ? INVALID_HANDLE : (*module = it->module, 0);            \
  }                                                                          \
  int cu##Sort##GetAttribute(int* answer, int key, Kernel* it) {             \
    return is_wrong ? INVALID_HANDLE : (*answer = it->built_for, 0);         \
  }
FOR_BOTH_HANDLES(Func, it->is_a_cukernel, GetModule)
FOR_BOTH_HANDLES(Kernel, !it->is_a_cukernel, GetLibrary)

int cuModuleLoadData(Word* module, const char* code) { return !strstr(code, ".entry checksum"); }
int cuModuleGetFunction(Word* function, Word module, const char* name) {
  return *function = CHECKSUM, 0;
}

// As checksums.ptx does, except that the sample is the middle word of each cell.
static void checksum(unsigned blocks, unsigned rows, const Word* regions, Word* cells,
                     char* marks) {
  for (Word row = 0; row < rows; ++row, regions += 3)
    for (Word cell = 0; cell < 8 * blocks; ++cell) {
      const Word first = cell * regions[2], *words = (Word*)regions[0] + first,
                 index = row * 4096 + cell;
      Word count = 0, sum = 0;
      for (; count < regions[2] && count < 2048 && first + count < regions[1]; ++count)
        sum = sum * 31 + words[count];
      if (count && !(mapping_at((Word)words + 7) && mapping_at((Word)(words + count - 1)))) abort();
      const Word sample = count ? words[count / 2] : 0;
      marks[index] = sample != cells[2 * index + 1] ? 2 : sum != cells[2 * index];
      cells[2 * index] = sum, cells[2 * index + 1] = sample;
    }
}

int cuLaunchKernel(Word function, unsigned blocks, unsigned rows, unsigned z, unsigned threads,
                   unsigned ty, unsigned tz, unsigned shared, Word stream, void** arguments,
                   void** extra) {
  if (function == CHECKSUM)
    return checksum(blocks, rows, arguments[0], *(Word**)arguments[1], *(char**)arguments[2]), 0;
  const Word seen[] = {function, stream, *(uint32_t*)arguments[0], blocks};
  return !memcpy(launches[launch_count++ % MOST], seen, sizeof seen);
}

// ---- Graphs ----

int cuGraphGetNodes(Graph* graph, Word* nodes, Word* count) {
  if (nodes) memcpy(nodes, graph->node, 8 * graph->nodes);
  return *count = graph->nodes, 0;
}
int cuGraphGetEdges_v2(Graph* graph, Word* from, Word* to, Word* data, Word* count) {
  for (Word n = 0; data && n < graph->edges; ++n) data[n] = edge_data;
  if (from) memcpy(from, graph->from, 8 * graph->edges), memcpy(to, graph->to, 8 * graph->edges);
  return *count = graph->edges, 0;
}
int cuGraphNodeGetType(Node* node, int* type) { return *type = node->type, 0; }

#define GETTER(name, bytes) \
  int name(Node* node, void* out) { return !memcpy(out, node->parameters, bytes); }
GETTER(cuGraphKernelNodeGetParams_v2, 72)
GETTER(cuGraphMemcpyNodeGetParams, 200)
GETTER(cuGraphMemsetNodeGetParams, 40)
GETTER(cuGraphMemAllocNodeGetParams, 120)
GETTER(cuGraphChildGraphNodeGetGraph, 8)
GETTER(cuGraphEventRecordNodeGetEvent, 8)
GETTER(cuGraphEventWaitNodeGetEvent, 8)
