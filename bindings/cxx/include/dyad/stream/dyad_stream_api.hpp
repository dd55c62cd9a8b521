/// File streams that wait and fetch when they open, and publish when they close.
#ifndef DYAD_STREAM_DYAD_STREAM_API_HPP
#define DYAD_STREAM_DYAD_STREAM_API_HPP

#include <cerrno>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include <dyad/stream/dyad_stream_core.hpp>

namespace dyad {
namespace detail {

inline int exceptions_in_flight()
{
#if __cplusplus >= 201703L
    return std::uncaught_exceptions();
#else
    return std::uncaught_exception();
#endif
}

/// The flags with which a std::filebuf opens a file.
inline int open_flags(std::ios_base::openmode mode)
{
    using std::ios_base;
    bool reads = mode & ios_base::in, appends = mode & ios_base::app;
    if (!appends && !(mode & ios_base::out))
        return O_RDONLY;
    int flags = reads ? O_RDWR : O_WRONLY;
#ifdef __cpp_lib_ios_noreplace
    if (mode & ios_base::noreplace)
        flags |= O_EXCL;
#endif
    if (appends)
        return flags | O_CREAT | O_APPEND;
    return reads && !(mode & ios_base::trunc) ? flags : flags | O_CREAT | O_TRUNC;
}

/// Admits std::filesystem::path and its likes.
template <typename Path>
using if_path = decltype(std::declval<Path &>().make_preferred().filename().c_str());

/// What the three kinds of stream share.
template <typename Stream, std::ios_base::openmode Default>
class file_stream {
public:
    using ios_base = std::ios_base;
    using string = std::string;
    using filebuf = std::basic_filebuf<typename Stream::char_type, typename Stream::traits_type>;

    file_stream() { m_core.init(); }
    file_stream(const dyad_stream_core &core) : m_core(core) {}
    explicit file_stream(const char *filename, ios_base::openmode mode = Default) : file_stream()
    {
        open(filename, mode);
    }
    explicit file_stream(const string &filename, ios_base::openmode mode = Default)
        : file_stream(filename.c_str(), mode)
    {
    }
    template <typename Path, typename = if_path<Path>>
    file_stream(const Path &path, ios_base::openmode mode = Default) : file_stream(path.c_str(), mode)
    {
    }

    file_stream(file_stream &&other) : m_core(other.m_core) { swap(other); }
    file_stream &operator=(file_stream &&other)
    {
        file_stream(std::move(other)).swap(*this);
        return *this;
    }

    /// Publishes the file, unless an exception is unwinding past the stream.
    ~file_stream() { finish(exceptions_in_flight() <= m_exceptions); }

    /// On failure, sets failbit and errno.
    void open(const char *filename, ios_base::openmode mode = Default)
    {
        if (!is_open()) {
            finish(true); // the last file may have been closed through get_stream()
            // The one-way streams add their direction to every mode.
            if (open_file(filename, Default == (ios_base::in | ios_base::out) ? mode : mode | Default)) {
                m_stream->clear();
                return;
            }
        }
        m_stream->setstate(ios_base::failbit);
    }
    void open(const string &filename, ios_base::openmode mode = Default) { open(filename.c_str(), mode); }
    template <typename Path, typename = if_path<Path>>
    void open(const Path &path, ios_base::openmode mode = Default)
    {
        open(path.c_str(), mode);
    }

    /// Publishes the file, unless a write has failed. On failure, sets failbit.
    void close()
    {
        bool was_open = is_open() || m_access;
        if (!finish(true) || !was_open)
            m_stream->setstate(ios_base::failbit);
    }

    bool is_open() const { return m_stream->is_open(); }
    filebuf *rdbuf() const { return m_stream->rdbuf(); }
    Stream &get_stream() { return *m_stream; }
    const dyad_stream_core &core() const { return m_core; }

    /// Uses another core for the files that it opens from now on.
    void init(const dyad_stream_core &core) { m_core = core; }

    void swap(file_stream &other)
    {
        std::swap(m_core, other.m_core);
        std::swap(m_stream, other.m_stream);
        std::swap(m_access, other.m_access);
        std::swap(m_exceptions, other.m_exceptions);
    }

private:
    bool open_file(const char *filename, ios_base::openmode mode)
    {
        if (!m_core.chk_initialized())
            m_core.init();
        for (int races_lost = 0;; races_lost++) {
            if (dyad_access_begin(m_core.ctx(), filename, open_flags(mode), &m_access) != DYAD_RC_OK)
                return false;
            m_exceptions = exceptions_in_flight();
            errno = 0;
            if (rdbuf()->open(dyad_access_path(m_access), mode))
                return true;
            bool evicted = errno == ENOENT && dyad_access_published(m_access);
            end_access(DYAD_ACCESS_NOT_OPENED);
            if (!evicted || races_lost == 100)
                return false;
        }
    }

    bool finish(bool intended) noexcept
    {
        if (!is_open() && !m_access)
            return true;
        bool whole = is_open() ? flushes() && !m_stream->bad() : !m_stream->fail();
        // This comes first, because under the preload library closing publishes.
        if (!whole || !intended)
            end_access(DYAD_ACCESS_ABANDONED);
        whole = closes() && whole;
        return end_access(whole ? DYAD_ACCESS_DONE : DYAD_ACCESS_ABANDONED) && whole;
    }

    // Both throw on a character that the locale cannot write.
    bool flushes() noexcept
    try {
        return rdbuf()->pubsync() == 0;
    } catch (...) {
        return false;
    }
    bool closes() noexcept
    try {
        return !is_open() || rdbuf()->close();
    } catch (...) {
        return false;
    }

    bool end_access(dyad_access_result_t result)
    {
        dyad_access_t *access = m_access;
        m_access = nullptr;
        return dyad_access_end(access, result) == DYAD_RC_OK;
    }

    dyad_stream_core m_core;
    // On the heap, so that a reference from get_stream() survives a move.
    std::unique_ptr<Stream> m_stream{new Stream};
    dyad_access_t *m_access = nullptr;
    int m_exceptions = 0;
};

} // namespace detail

template <typename Char, typename Traits = std::char_traits<Char>>
class basic_ifstream_dyad
    : public detail::file_stream<std::basic_ifstream<Char, Traits>, std::ios::in> {
public:
    using basic_ifstream = std::basic_ifstream<Char, Traits>;
    using detail::file_stream<basic_ifstream, std::ios::in>::file_stream;
};

template <typename Char, typename Traits = std::char_traits<Char>>
class basic_ofstream_dyad
    : public detail::file_stream<std::basic_ofstream<Char, Traits>, std::ios::out> {
public:
    using basic_ofstream = std::basic_ofstream<Char, Traits>;
    using detail::file_stream<basic_ofstream, std::ios::out>::file_stream;
};

template <typename Char, typename Traits = std::char_traits<Char>>
class basic_fstream_dyad
    : public detail::file_stream<std::basic_fstream<Char, Traits>, std::ios::in | std::ios::out> {
public:
    using basic_fstream = std::basic_fstream<Char, Traits>;
    using detail::file_stream<basic_fstream, std::ios::in | std::ios::out>::file_stream;
};

using ifstream_dyad = basic_ifstream_dyad<char>;
using ofstream_dyad = basic_ofstream_dyad<char>;
using fstream_dyad = basic_fstream_dyad<char>;
using wifstream_dyad = basic_ifstream_dyad<wchar_t>;
using wofstream_dyad = basic_ofstream_dyad<wchar_t>;
using wfstream_dyad = basic_fstream_dyad<wchar_t>;

} // namespace dyad

#endif
