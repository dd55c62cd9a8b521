#ifndef DYAD_STREAM_DYAD_STREAM_CORE_HPP
#define DYAD_STREAM_DYAD_STREAM_CORE_HPP

#include <fcntl.h>

#include <climits>
#include <iostream>
#include <string>

#include <dyad/client/dyad_client.h>
#include <dyad/common/dyad_envs.h>
#include <dyad/core/dyad_internal.h>
#include <dyad/stream/dyad_params.hpp>

namespace dyad {

/// The context that a stream uses: that of the thread which called init.
class dyad_stream_core {
public:
    /// Takes the thread's context, making it from the environment if there is none.
    void init(bool reinit = false)
    {
        if (reinit)
            dyad_finalize();
        if (!dyad_ctx_get() || getenv(DYAD_REINIT_ENV))
            dyad_ctx_init(DYAD_COMM_RECV, nullptr);
        adopt();
    }

    /// Calls dyad_init. If that fails, so does every open through this core.
    void init(const dyad_params &p)
    {
        const char *mode = p.m_dtl_mode == DYAD_DTL_END ? nullptr
                           : p.m_dtl_mode >= 0 && p.m_dtl_mode < DYAD_DTL_END
                               ? dyad_dtl_mode_name[p.m_dtl_mode]
                               : dyad_dtl_mode_name[DYAD_DTL_END];
        dyad_rc_t rc = dyad_init(p.m_debug, false, p.m_shared_storage, p.m_reinit, p.m_async_publish,
                                 p.m_fsync_write, p.m_key_depth, p.m_key_bins, p.m_service_mux,
                                 p.m_kvs_namespace.c_str(), p.m_prod_managed_path.c_str(),
                                 p.m_cons_managed_path.c_str(), p.m_relative_to_managed_path, mode,
                                 DYAD_COMM_RECV, nullptr);
        adopt();
        if (DYAD_IS_ERROR(rc))
            m_ctx = nullptr;
    }

    /// Lets go of the context, which lives on.
    void finalize() { *this = dyad_stream_core(); }

    void set_initialized() { m_initialized = true; }
    bool chk_initialized() const { return m_initialized; }
    bool chk_fsync_write() const { return dyad_internal_switch(m_ctx, DYAD_FSYNC_WRITE_ENV); }
    bool is_dyad_producer() const { return !directory(true).empty(); }
    bool is_dyad_consumer() const { return !directory(false).empty(); }

    /// dyad_consume and dyad_produce, where the context has that role.
    bool open_sync(const char *path) { return !is_dyad_consumer() || dyad_consume(m_ctx, path) == DYAD_RC_OK; }
    bool close_sync(const char *path) { return !is_dyad_producer() || dyad_produce(m_ctx, path) == DYAD_RC_OK; }

    /// Whether path is in the producer, or else the consumer, directory. If
    /// so, get_upath then gives its name.
    bool cmp_canonical_path_prefix(bool is_prod, const char *path)
    {
        char name[PATH_MAX];
        bool managed = dyad_internal_name(m_ctx, is_prod, path, name);
        m_name = managed ? name : "";
        return managed;
    }
    std::string get_upath() const { return m_name; }

    /// Prints the heading and the directories, if debugging is on.
    void log_info(const std::string &heading) const
    {
        if (dyad_internal_switch(m_ctx, DYAD_SYNC_DEBUG_ENV))
            std::cerr << "dyad: " + heading + ": producer '" + directory(true) +
                             "', consumer '" + directory(false) + "'\n";
    }

    /// Record locks on a whole file. The streams need none.
    int file_lock_exclusive(int fd) const { return lock(fd, F_WRLCK); }
    int file_lock_shared(int fd) const { return lock(fd, F_RDLCK); }
    int file_unlock(int fd) const { return lock(fd, F_UNLCK); }

    /// The context, for calls to the C interface.
    dyad_ctx_t *ctx() const { return m_ctx; }

private:
    void adopt()
    {
        m_ctx = dyad_ctx_get();
        m_initialized = true;
    }

    std::string directory(bool producer) const
    {
        char path[PATH_MAX];
        return dyad_internal_directory(m_ctx, producer, path) ? path : "";
    }

    static int lock(int fd, short type)
    {
        struct flock whole = {};
        whole.l_type = type;
        return fcntl(fd, F_SETLKW, &whole) == 0 ? DYAD_RC_OK : DYAD_RC_BADFIO;
    }

    dyad_ctx_t *m_ctx = nullptr;
    bool m_initialized = false;
    std::string m_name;
};

} // namespace dyad

#endif
