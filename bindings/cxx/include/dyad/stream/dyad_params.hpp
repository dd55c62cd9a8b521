#ifndef DYAD_STREAM_DYAD_PARAMS_HPP
#define DYAD_STREAM_DYAD_PARAMS_HPP

#include <string>

#include <dyad/common/dyad_dtl.h>

namespace dyad {

/// The arguments of dyad_init, for dyad_stream_core::init.
struct dyad_params {
    bool m_debug = false;
    bool m_shared_storage = false;
    bool m_reinit = false;
    bool m_async_publish = false;
    bool m_fsync_write = false;
    unsigned int m_key_depth = 2;
    unsigned int m_key_bins = 256;
    unsigned int m_service_mux = 1;
    /// A dyad_dtl_mode_t. DYAD_DTL_END leaves the mode to the environment and the service.
    int m_dtl_mode = DYAD_DTL_END;
    std::string m_kvs_namespace;
    std::string m_cons_managed_path;
    std::string m_prod_managed_path;
    bool m_relative_to_managed_path = false;
};

} // namespace dyad

#endif
