/* Facts for the host description that only compiled code can give. */
#include "syscost.h"

#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

const char *sc_compiler(void)
{
#ifdef __clang__
    return "clang " __clang_version__;
#else
    return "gcc " __VERSION__;
#endif
}

const char *sc_compiler_flags(void)
{
#ifdef SC_FLAGS
    return SC_FLAGS;
#else
    return "";
#endif
}

/* The hypervisor's CPUID signature, or "" where there is none to read. */
const char *sc_hypervisor(void)
{
    static char signature[13];
#ifdef __x86_64__
    unsigned eax, words[3];
    __cpuid(1, eax, words[0], words[1], words[2]);
    if (words[1] >> 31) {
        __cpuid(0x40000000, eax, words[0], words[1], words[2]);
        memcpy(signature, words, sizeof words);
    }
#endif
    return signature;
}

/* EAX, EBX, ECX and EDX of one leaf. They are left alone where the CPU has no such leaf. */
void sc_cpuid(unsigned leaf, unsigned subleaf, unsigned registers[4])
{
#ifdef __x86_64__
    __get_cpuid_count(leaf, subleaf, &registers[0], &registers[1], &registers[2], &registers[3]);
#else
    (void)leaf, (void)subleaf, (void)registers;
#endif
}
