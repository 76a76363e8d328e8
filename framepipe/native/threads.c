// Helper threads that all callers share. Starting one takes longer than reading a file, so each waits a
// moment for more work before it ends. There are only as many as the most that one caller has asked for:
// more would crowd out the thread that holds the GIL.
#include "native.h"

enum { MAX_HELPERS = 64, LINGER_MS = 50 };

typedef struct Job {
  int64_t next, count, helpers, most_helpers;
  void (*work)(void*, int64_t);
  void* context;
  struct Job* later;
} Job;

static Job* jobs;  // the oldest first
static int64_t helpers;
static void help(void);

#ifdef _WIN32
#include <windows.h>

typedef CONDITION_VARIABLE Condition;
static SRWLOCK mutex;
static Condition job_added, helper_left;

static void lock(void) { AcquireSRWLockExclusive(&mutex); }
static void unlock(void) { ReleaseSRWLockExclusive(&mutex); }
static void wake_all(Condition* condition) { WakeAllConditionVariable(condition); }
static int woken(Condition* condition) { return SleepConditionVariableSRW(condition, &mutex, LINGER_MS, 0); }
static DWORD WINAPI enter(void* unused) { return (void)unused, help(), 0; }

static int start_helper(void) {
  const HANDLE thread = CreateThread(NULL, 0, enter, NULL, 0, NULL);
  return thread && (CloseHandle(thread), 1);
}
#else
#include <pthread.h>
#include <time.h>

typedef pthread_cond_t Condition;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Condition job_added = PTHREAD_COND_INITIALIZER, helper_left = PTHREAD_COND_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
static void wake_all(Condition* condition) { pthread_cond_broadcast(condition); }
static void* enter(void* unused) { return help(), unused; }

static int woken(Condition* condition) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_nsec += LINGER_MS * 1000000L;
  until.tv_sec += until.tv_nsec / 1000000000L, until.tv_nsec %= 1000000000L;
  return !pthread_cond_timedwait(condition, &mutex, &until);
}

static int start_helper(void) {
  pthread_t thread;
  return !pthread_create(&thread, NULL, enter, NULL) && (pthread_detach(thread), 1);
}

// A fork has none of the threads, and one of them may have held the lock.
static void forget_threads(void) {
  mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  job_added = helper_left = (Condition)PTHREAD_COND_INITIALIZER;
  jobs = NULL, helpers = 0;
}

__attribute__((constructor)) static void on_load(void) { pthread_atfork(NULL, NULL, forget_threads); }
#endif

static void drain(Job* job) {
  for (int64_t index; (index = __atomic_fetch_add(&job->next, 1, __ATOMIC_RELAXED)) < job->count;)
    job->work(job->context, index);
}

static void help(void) {
  lock();
  for (int lingers = 1;;) {
    Job* job = jobs;
    while (job && (job->helpers == job->most_helpers || __atomic_load_n(&job->next, __ATOMIC_RELAXED) >= job->count))
      job = job->later;
    if (job) {
      ++job->helpers, unlock();
      drain(job);
      lock(), lingers = 1;
      if (!--job->helpers) wake_all(&helper_left);
    } else if (lingers) {
      lingers = woken(&job_added);
    } else {
      break;
    }
  }
  --helpers, unlock();
}

void for_each(int64_t count, int64_t threads, void (*work)(void*, int64_t), void* context) {
  if (threads > count) threads = count;
  Job job = {0, count, 0, threads > MAX_HELPERS ? MAX_HELPERS : threads - 1, work, context, NULL};
  if (threads <= 1) {
    drain(&job);
    return;
  }
  lock();
  Job** link = &jobs;
  while (*link) link = &(*link)->later;
  *link = &job;
  int64_t missing = job.most_helpers > helpers ? job.most_helpers - helpers : 0;
  helpers += missing;
  unlock();
  wake_all(&job_added);
  while (missing && start_helper()) --missing;  // one that cannot be started only leaves more for the rest
  drain(&job);
  lock();
  helpers -= missing;
  for (link = &jobs; *link != &job;) link = &(*link)->later;
  *link = job.later;
  while (job.helpers) woken(&helper_left);
  unlock();
}
