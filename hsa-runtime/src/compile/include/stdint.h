// Before HIP 7, hiprtc declares some of these types itself, and differently from the C library. A
// container with only HIP's runtime has no C headers at all.
#pragma once

#if HIP_VERSION_MAJOR >= 7 && __has_include_next(<stdint.h>)
#include_next <stdint.h>
#else
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;

#define INT32_MAX __INT32_MAX__
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX __UINT32_MAX__
#define INT64_MAX __LONG_LONG_MAX__
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX (~0ull)
#endif
