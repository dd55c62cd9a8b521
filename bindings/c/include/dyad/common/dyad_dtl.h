/* The modes that programs name by number. */
#ifndef DYAD_COMMON_DYAD_DTL_H
#define DYAD_COMMON_DYAD_DTL_H

#include <dyad/dyad_config.hpp>

typedef enum dyad_dtl_mode {
    DYAD_DTL_UCX,
    DYAD_DTL_MARGO,
    DYAD_DTL_FLUX_RPC,
    DYAD_DTL_END,
    DYAD_DTL_DEFAULT = DYAD_DTL_FLUX_RPC
} dyad_dtl_mode_t;

__attribute__((unused)) static const char *dyad_dtl_mode_name[DYAD_DTL_END + 1] = {
    "UCX", "MARGO", "FLUX_RPC", "DTL_UNKNOWN"};

/* Accepted and ignored: every context can both publish and fetch. */
typedef enum dyad_dtl_comm_mode {
    DYAD_COMM_NONE,
    DYAD_COMM_RECV,
    DYAD_COMM_SEND,
    DYAD_COMM_END
} dyad_dtl_comm_mode_t;

#define DYAD_DTL_RPC_NAME "dyad.fetch"

struct dyad_dtl;

#endif
