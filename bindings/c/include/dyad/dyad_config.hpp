/* What every DYAD header shares. Despite its name, this is C as well as C++. */
#ifndef DYAD_CONFIG_HPP
#define DYAD_CONFIG_HPP

#define DYAD_PACKAGE_VERSION "@VERSION@"
#define DYAD_GNU_LINUX 1
#define DYAD_PATH_DELIM "/"

#define DYAD_DLL_EXPORTED __attribute__((__visibility__("default")))

#endif
