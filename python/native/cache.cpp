#include "cache.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "formats/disk_cache.h"
#include "sources.h"

namespace lowbeam::python {

void define_cache(nanobind::module_& module) {
  namespace nb = nanobind;
  using formats::DiskCache;
  nb::class_<DiskCache>(module, "DiskCache")
      .def(nb::init<std::string_view>())
      .def("obstacle", &DiskCache::obstacle)
      .def("note_use", &DiskCache::note_use)
      .def("names",
           [](const DiskCache& cache) {
             std::vector<std::string> names;
             for (const DiskCache::Entry& entry : cache.entries()) names.push_back(entry.path.filename());
             return names;
           })
      .def("read",
           [](const DiskCache& cache, const std::string& name) -> std::optional<nb::bytes> {
             const std::optional<std::string> content = cache.read(name);
             if (!content) return std::nullopt;
             return nb::bytes(content->data(), content->size());
           })
      .def("write", [](const DiskCache& cache, const std::string& name, const nb::bytes& content) {
        return cache.write(name, string_of(content));
      });
}

}  // namespace lowbeam::python
