// No exception leaves the library. Each becomes a status, and a message for `lowbeam_last_error`.
#pragma once

#include <lowbeam.h>

#include <new>
#include <string_view>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam::c_api {

lowbeam_status failed(lowbeam_status status, std::string_view message);

lowbeam_status guarded(const auto& work) {
  try {
    work();
    return LOWBEAM_OK;
  } catch (const Interrupted& error) {
    return failed(LOWBEAM_INTERRUPTED, error.what());
  } catch (const Mismatch& error) {
    return failed(LOWBEAM_MISMATCH, error.what());
  } catch (const std::bad_alloc&) {
    return failed(LOWBEAM_ERROR, "out of memory");
  } catch (const std::exception& error) {
    return failed(LOWBEAM_ERROR, error.what());
  }
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail("the argument {} is null", in_quotes(name));
  return pointer;
}

}  // namespace lowbeam::c_api
