// Wine 8 lacks this library, and Rust programs, such as pydantic's core, do not load without it.
int __stdcall SystemFunction036(void *buffer, unsigned long size);  // RtlGenRandom

__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long size) {
    return SystemFunction036(buffer, size) & 0xff;
}

int DllMainCRTStartup(void *module, unsigned long reason, void *reserved) { return 1; }
