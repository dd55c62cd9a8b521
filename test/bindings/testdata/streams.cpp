// streams write|read|no_service DIR: exercises the C++ streams.
#include <dyad/stream/dyad_stream_api.hpp>
#include <iterator>
#include <stdexcept>
#include <thread>
#include <vector>
#if __cplusplus >= 201703L
#include <filesystem>
#endif

#include "check.h"

template class dyad::detail::file_stream<std::wfstream, std::ios::in | std::ios::out>;

static std::string dir;

static std::string contents(const std::string &name)
{
    dyad::ifstream_dyad in(dir + name);
    CHECK(in.is_open());
    return std::string(std::istreambuf_iterator<char>(in.get_stream()), {});
}

static bool published(const std::string &name)
{
    dyad::dyad_stream_core core;
    core.init();
    dyad_file_info_t info;
    return dyad_stat(core.ctx(), (dir + name).c_str(), false, &info) == DYAD_RC_OK && info.version != 0;
}

static void write_unfinished_files()
{
    try {
        dyad::ofstream_dyad out(dir + "unwound");
        out.get_stream() << "part";
        throw std::runtime_error("the step failed");
    } catch (const std::runtime_error &) {
    }
    dyad::ofstream_dyad out(dir + "bad");
    out.get_stream() << "part";
    out.get_stream().setstate(std::ios::badbit);
    out.close();
    CHECK(!published("unwound") && !published("bad"));
}

static void write_files()
{
    dyad::ofstream_dyad out;
    out.open(dir + "closed", std::ios::binary);
    out.get_stream() << "one" << std::flush;
    CHECK(!published("closed"));
    out.close();
    CHECK(out.get_stream().good() && published("closed"));
    out.close();
    CHECK(out.get_stream().fail());

    out.open((dir + "inner").c_str());
    out.get_stream() << "two";
    out.get_stream().close();
    out.open(dir + "moved");
    std::ofstream &stream = out.get_stream();
    {
        dyad::ofstream_dyad moved(std::move(out)), assigned(dir + "replaced");
        assigned.get_stream() << "three";
        assigned = std::move(moved);
        CHECK(published("replaced") && !published("moved"));
        stream << "four";
    }
    CHECK(!out.is_open());

    dyad::wofstream_dyad(dir + "wide").get_stream() << L"five";
    dyad::ofstream_dyad(dir + "changed").get_stream() << "abc";
    dyad::ofstream_dyad(dir + "changed", std::ios::app).get_stream() << "def";
    {
        dyad::fstream_dyad both(dir + "changed");
        std::string word;
        both.get_stream() << "X" << std::flush;
        both.get_stream() >> word >> word; // reading past the end is no failed write
    }
    write_unfinished_files();

    std::vector<std::thread> threads;
    for (int i = 0; i < 8; i++)
        threads.emplace_back([i] { dyad::ofstream_dyad(dir + std::to_string(i)).get_stream() << i; });
    for (std::thread &thread : threads)
        thread.join();
    dyad::ofstream_dyad(dir + "last").get_stream() << "done";
}

static void read_files()
{
    CHECK(contents("last") == "done");
    CHECK(contents("closed") + contents("inner") + contents("replaced") + contents("moved") == "onetwothreefour");
    CHECK(contents("changed") == "Xbcdef");
    for (int i = 0; i < 8; i++)
        CHECK(contents(std::to_string(i)) == std::to_string(i));
    CHECK(!published("unwound") && !published("bad"));
    std::wstring wide;
    dyad::wifstream_dyad(dir + "wide").get_stream() >> wide;
    CHECK(wide == L"five");
#if __cplusplus >= 201703L
    CHECK(dyad::ifstream_dyad(std::filesystem::path(dir) / "last").is_open());
#endif

    setenv("DYAD_TIMEOUT", "0.05", 1);
    dyad::dyad_params params;
    params.m_cons_managed_path = dir;
    params.m_reinit = params.m_relative_to_managed_path = true;
    dyad::dyad_stream_core core;
    core.init(params);
    CHECK(core.is_dyad_consumer() && !core.is_dyad_producer() && !core.chk_fsync_write());
    CHECK(core.cmp_canonical_path_prefix(false, "./a//b") && core.get_upath() == "a/b");
    CHECK(core.open_sync("last") && core.close_sync("last"));
    dyad::ifstream_dyad in(core);
    in.open("last");
    CHECK(in.rdbuf()->sgetc() == 'd');
    in.close();
    in.get_stream().exceptions(std::ios::failbit);
    try {
        in.open("never");
        CHECK(!"the open threw");
    } catch (const std::exception &) {
        CHECK(!in.is_open());
    }
}

static void without_a_service()
{
    CHECK(dyad::ifstream_dyad("/etc/passwd").is_open());
    dyad::ofstream_dyad out(dir + "f");
    CHECK(!out.is_open() && out.get_stream().fail() && errno == ECONNREFUSED);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    std::string action = argv[1];
    dir = std::string(argv[2]) + "/";
    action == "write" ? write_files() : action == "read" ? read_files() : without_a_service();
}
