#pragma once

#include <functional>
#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "engine/backend.h"

namespace lowbeam {

/// Who may use a backend now. Callers go in together, each with a worker of its own, as far as the backend allows and
/// unless they share state. One who changes the weights goes in alone, ahead of any who come later.
///
/// A fork waits for those who are alone. The child forgets everybody else, and their workers.
class Turns {
  struct Holder {
    std::thread::id thread;
    const void* state;
    bool is_alone;
  };

 public:
  class Turn {
   public:
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

    Worker& worker();

   private:
    friend class Turns;
    Turn(Turns& turns, const Holder& holder, const std::function<bool()>& should_stop);

    Turns& turns_;
    std::list<Holder>::iterator holder_;
    std::unique_ptr<Worker> worker_;
  };

  explicit Turns(Backend& backend);

  /// `state` stands for what the caller will write to, or is null. While it waits, it may throw `Interrupted`.
  Turn take(const void* state, const std::function<bool()>& should_stop = {});
  Turn take_alone();

 private:
  void notice_fork();
  bool admits(const Holder& newcomer) const;

  Backend& backend_;
  int forks_;
  std::list<Holder> holders_;
  int waiting_to_be_alone_ = 0;
  /// The one that was used last comes last, and is used next: its memory is the warmest.
  std::vector<std::unique_ptr<Worker>> idle_;
};

}  // namespace lowbeam
