// What a wheel puts on the PATH. The command itself lies inside the package, from where it finds the wheel's libraries;
// an installer decides how far that is from here.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

int main(int /*argc*/, char** argv) {
  std::string path(4096, '\0');
  const ssize_t length = readlink("/proc/self/exe", path.data(), path.size());
  path.resize(length < 0 ? 0 : length);
  const std::string above = path.substr(0, path.rfind('/')) + "/../";
  const std::string python = above + "bin/" LOWBEAM_PYTHON;  // the command hands language models to it
  setenv("LOWBEAM_PYTHON", access(python.c_str(), X_OK) == 0 ? python.c_str() : LOWBEAM_PYTHON,
         /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)
  // An environment or a user's site; the same on Fedora; Debian's own Python; and `pip install --target`.
  for (const char* packages : {"lib/" LOWBEAM_PYTHON "/site-packages", "lib64/" LOWBEAM_PYTHON "/site-packages",
                               "lib/" LOWBEAM_PYTHON "/dist-packages", "."}) {
    execv((above + packages + "/lowbeam/bin/lowbeam").c_str(), argv);
  }
  std::fprintf(stderr, "lowbeam: cannot find the package lowbeam from %s; run bin/lowbeam inside it\n", path.c_str());
  return 1;
}
