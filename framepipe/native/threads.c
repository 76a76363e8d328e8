#include "native.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#endif

enum { MAX_THREADS = 64 };

typedef struct {
  int64_t next, count;
  void (*work)(void*, int64_t);
  void* context;
} Queue;

static void drain(Queue* queue) {
  for (int64_t index; (index = __atomic_fetch_add(&queue->next, 1, __ATOMIC_RELAXED)) < queue->count;)
    queue->work(queue->context, index);
}

#ifdef _WIN32
typedef HANDLE Thread;
static DWORD WINAPI enter(void* queue) { return drain(queue), 0; }
static int start(Thread* thread, Queue* queue) { return !!(*thread = CreateThread(NULL, 0, enter, queue, 0, NULL)); }
static void join(Thread thread) { WaitForSingleObject(thread, INFINITE), CloseHandle(thread); }
#else
typedef pthread_t Thread;
static void* enter(void* queue) { return drain(queue), NULL; }
static int start(Thread* thread, Queue* queue) { return !pthread_create(thread, NULL, enter, queue); }
static void join(Thread thread) { pthread_join(thread, NULL); }
#endif

void for_each(int64_t count, int64_t threads, void (*work)(void*, int64_t), void* context) {
  Queue queue = {0, count, work, context};
  Thread others[MAX_THREADS];
  int started = 0;
  // A thread that cannot be started only leaves more for the rest.
  while (started + 1 < threads && started + 1 < count && started < MAX_THREADS && start(&others[started], &queue))
    ++started;
  drain(&queue);
  while (started) join(others[--started]);
}
