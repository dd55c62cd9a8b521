// streams write|read DIR: the standard library's files, with no DYAD header.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>

namespace fs = std::filesystem;

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    fs::current_path(argv[2]);
    if (std::string(argv[1]) == "write") {
        fs::create_directories("a/b");
        std::ofstream("a/b/text") << "one " << 2 << std::endl;
        std::fstream("binary", std::ios::out | std::ios::binary) << std::string(100000, 'x');
        fs::copy_file("binary", "a/copy");
        return 0;
    }
    std::cout << std::ifstream("a/b/text").rdbuf() << fs::file_size("binary") << '\n';
    for (auto &path : std::set<fs::path>(fs::recursive_directory_iterator("."), {}))
        std::cout << path << fs::is_regular_file(path) << fs::canonical(path) << '\n';
}
