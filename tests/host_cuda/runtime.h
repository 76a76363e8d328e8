// Enough of CUDA to run a kernel on one CPU thread: a fibre for each GPU thread, one block after another.
// Fibres take their turns in a changing order, so that a missing barrier tends to give a wrong result.
#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <utility>

#define __device__
#define __global__
#define __constant__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(n) alignas(n)
#define UNWATCHED __attribute__((noinline, no_sanitize("address", "undefined")))

#define VECTORS(name, type)                                                           \
  struct alignas(2 * sizeof(type)) name##2 { type x, y; };                            \
  struct alignas(4 * sizeof(type)) name##4 { type x, y, z, w; };                      \
  inline name##2 make_##name##2(type x, type y) { return {x, y}; }                    \
  inline name##4 make_##name##4(type x, type y, type z, type w) { return {x, y, z, w}; }
VECTORS(uchar, unsigned char) VECTORS(ushort, unsigned short) VECTORS(short, short)
VECTORS(uint, unsigned) VECTORS(int, int) VECTORS(float, float)

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;

namespace host {
constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 1 << 16;

// Threads that wait for each other. Values alternate between two rows, as a fast thread may come again.
struct Barrier {
  unsigned members, waiting, round;
  unsigned long long values[2][32];
  int votes[2];
  void release_if_full() {
    if (waiting && waiting == members) waiting = 0, votes[++round & 1] = 0;
  }
};

struct Fibre {
  void* registers[5];
  Barrier* barrier;
  unsigned round;
  bool made, finished;
};

static Barrier block, warps[MAX_THREADS / 32];
static Fibre fibres[MAX_THREADS];
static void* scheduler[5];
static void* kernel;
static const long long* arguments;

UNWATCHED static void jump(void** to) { __builtin_longjmp(to, 1); }
UNWATCHED static void change(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

static unsigned meet(Barrier& barrier) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.barrier = &barrier, fibre.round = barrier.round, ++barrier.waiting;
  barrier.release_if_full();
  change(fibre.registers, scheduler);
  return fibre.round & 1;
}

template <size_t... I>
UNWATCHED void call(std::index_sequence<I...>) {  // every parameter is 64 bits wide, and spare ones do no harm
  ((void (*)(decltype((long long)I)...))kernel)(arguments[I]...);
}

static void live() {
  for (;;) {
    call(std::make_index_sequence<32>());
    fibres[threadIdx.x].finished = true;
    for (Barrier* barrier : {&block, &warps[threadIdx.x / 32]}) --barrier->members, barrier->release_if_full();
    change(fibres[threadIdx.x].registers, scheduler);
  }
}

UNWATCHED static void resume(Fibre& fibre) {
  if (fibre.made) return change(scheduler, fibre.registers);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES), context.uc_stack.ss_size = STACK_BYTES, fibre.made = true;
  makecontext(&context, live, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

static void run_block(unsigned threads) {
  static unsigned luck = 1;
  block = {threads};
  for (unsigned t = 0; t < threads; ++t) fibres[t].barrier = nullptr, fibres[t].finished = false;
  for (unsigned t = 0; t < threads; t += 32) warps[t / 32] = {threads - t < 32 ? threads - t : 32};
  while (block.members) {
    bool moved = false;
    luck = luck * 1664525 + 1013904223;
    for (unsigned turn = 0; turn < threads; ++turn) {
      threadIdx.x = ((luck >> 31 ? turn : threads - turn) + (luck >> 16)) % threads;
      Fibre& fibre = fibres[threadIdx.x];
      if (!fibre.finished && (!fibre.barrier || fibre.barrier->round != fibre.round)) resume(fibre), moved = true;
    }
    if (!moved) fputs("threads wait at different barriers\n", stderr), abort();
  }
}

template <class T>
T exchange(T value, unsigned source) {
  Barrier& warp = warps[threadIdx.x / 32];
  memcpy(&warp.values[warp.round & 1][threadIdx.x % 32], &value, sizeof value);
  memcpy(&value, &warp.values[meet(warp)][source % 32], sizeof value);
  return value;
}

static int vote(Barrier& barrier, int value) {
  barrier.votes[barrier.round & 1] += value;
  return barrier.votes[meet(barrier)];
}
}  // namespace host

extern "C" void launch(void* kernel, unsigned x, unsigned y, unsigned z, unsigned threads, const long long* arguments) {
  host::kernel = kernel, host::arguments = arguments, gridDim = {x, y, z}, blockDim = {threads, 1, 1};
  for (blockIdx.z = 0; blockIdx.z < z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < x; ++blockIdx.x) host::run_block(threads);
}

inline void __syncthreads() { host::meet(host::block); }
inline int __syncthreads_count(int yes) { return host::vote(host::block, !!yes); }
inline int __syncthreads_or(int yes) { return __syncthreads_count(yes) > 0; }
inline unsigned __ballot_sync(unsigned, int yes) {
  return host::vote(host::warps[threadIdx.x / 32], (unsigned)!!yes << threadIdx.x % 32);
}
template <class T> T __shfl_sync(unsigned, T value, unsigned lane) { return host::exchange(value, lane); }
template <class T> T __shfl_xor_sync(unsigned, T value, unsigned mask) { return host::exchange(value, threadIdx.x ^ mask); }
template <class T> T __shfl_up_sync(unsigned, T value, unsigned by) {
  return host::exchange(value, threadIdx.x - (threadIdx.x % 32 >= by ? by : 0));
}

using std::abs;
template <class A, class B> std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> std::common_type_t<A, B> max(A a, B b) { return b > a ? b : a; }
template <class T> T __ldg(const T* at) { return *at; }
template <class T, class V> T atomicAdd(T* at, V value) { return std::exchange(*at, *at + value); }
template <class T, class V> T atomicMax(T* at, V value) { return std::exchange(*at, max(*at, (T)value)); }
template <class T> T atomicOr(T* at, T value) { return std::exchange(*at, *at | value); }
template <class T> T atomicXor(T* at, T value) { return std::exchange(*at, *at ^ value); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline float __fdividef(float a, float b) { return a / b; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long long)high << 32 | low) >> by % 32;
}
inline unsigned __brev(unsigned bits) {
  bits = __builtin_bswap32(bits);
  bits = (bits & 0x0f0f0f0f) << 4 | (bits >> 4 & 0x0f0f0f0f);
  bits = (bits & 0x33333333) << 2 | (bits >> 2 & 0x33333333);
  return (bits & 0x55555555) << 1 | (bits >> 1 & 0x55555555);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= (((unsigned long long)high << 32 | low) >> 8 * (choice >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) {
  volatile double product = a * b;  // never fused with a sum
  return product;
}
