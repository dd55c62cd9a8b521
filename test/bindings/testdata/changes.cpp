// The "append" and "patch" of names.c, through the streams.
#include <cstdio>
#include <string>

#include <dyad/stream/dyad_stream_api.hpp>

int main(int, char **argv)
{
    bool appends = argv[1] == std::string("append");
    dyad::fstream_dyad file(argv[2], appends ? std::ios::app : std::ios::in | std::ios::out);
    file.get_stream() << argv[3] << std::flush;
    if (!appends) {
        std::ofstream("written").close();
        std::getchar();
    }
    file.close();
    if (file.get_stream().fail())
        std::printf("%d", errno);
}
