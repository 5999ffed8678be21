// What libstair_emu.so exports beside the CUDA driver API: its settings, its fault reports and its counts.
#ifndef STAIR_EMULATOR_H
#define STAIR_EMULATOR_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// Overrides the environment variable STAIR_EMU_<KEY>; a NULL value returns to it. Returns a CUresult: 0 when done,
// CUDA_ERROR_INVALID_VALUE for an unknown key or value, and CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE when "arch", "check" or
// "sms" would change while the primary context is retained.
//
//   arch     sm_75, sm_80 (the default), sm_86, sm_89, sm_90, sm_100 or sm_120
//   check    1 turns on the race, ordering and uninitialised-read checks
//   sms      the number of multiprocessors that the device reports
//   seed     chooses the order in which blocks and warps run
//   stats    1 turns on counting; setting it clears the counts
//   threads  host threads that run blocks; the default is one for each processor
//   watchdog the backward branches that a block may take before it counts as hung
//   vectors  0 uses only the plain scalar routines, which give the same bits
int stair_emu_configure(const char *key, const char *value);

// The full report of the calling thread's last failed call, or "". It is valid until that thread's next call.
const char *stair_emu_last_fault(void);

// Writes the counts of each kernel as JSON, cut to `capacity` bytes with the terminator, and returns the whole length
// without the terminator, as snprintf does. Counts outlive the context.
size_t stair_emu_stats(char *buffer, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
