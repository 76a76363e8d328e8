// What the compiler expects of a C runtime. The Windows library links none, since building it takes minutes.
#include "native.h"

#ifdef _WIN32
int DllMainCRTStartup(void* library, uint32_t reason, void* reserved) { return 1; }

void* memcpy(void* target, const void* source, size_t size) {
  void* at = target;
  __asm__ volatile("rep movsb" : "+D"(at), "+S"(source), "+c"(size) : : "memory");
  return target;
}

void* memset(void* target, int value, size_t size) {
  void* at = target;
  __asm__ volatile("rep stosb" : "+D"(at), "+c"(size) : "a"(value) : "memory");
  return target;
}
#endif
