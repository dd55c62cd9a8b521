/* Compiles only if DYAD declares the driver's interface as cuda.h does. */
#include <cuda.h>

#include "../../../internal/device/programs/gpu.h"

#define TEXT(symbol) #symbol
#define SYMBOL_OF(name) TEXT(name)

/* cuda.h turns a name into that of its current symbol, such as cuMemAlloc_v2. */
#define SAME_FUNCTION(name, suffix, parameters)                                                  \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), cu_result parameters), #name); \
    _Static_assert(__builtin_strcmp(SYMBOL_OF(name), #name suffix) == 0, #name);
DYAD_CUDA_FUNCTIONS(SAME_FUNCTION)
GPU_FUNCTIONS(SAME_FUNCTION)

#define SAME_CONSTANT(name, value) _Static_assert(name == value, #name);
DYAD_CUDA_CONSTANTS(SAME_CONSTANT)
