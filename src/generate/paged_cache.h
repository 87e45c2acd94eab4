#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "generate/generation_options.h"
#include "ir/op.h"

namespace lowbeam::generate {

inline constexpr int64_t kPageTokens = ir::PageLayout::kTokens;

/// The pages that one sequence holds, in order.
struct PageTable {
  std::vector<int64_t> pages;
  /// How many of them have been offered for reuse, and the prefix that those make up.
  int64_t shared = 0;
  uint64_t prefix = 0;
};

/// Accounts for the pages of a cache, by number. A full page never changes again, so all sequences that start with the
/// same tokens can share it. When none holds it, it stays idle for a later one until its memory is needed.
///
/// Numbers are given out from 0 up, and only when no used page will do. So the cache's memory grows with use.
class PagedCache {
 public:
  /// Once `idle_limit` pages are idle, and more than were ever in use at once, they are evicted before the cache grows.
  PagedCache(int64_t capacity, int64_t idle_limit) : capacity_(capacity), idle_limit_(idle_limit) {}

  int64_t capacity() const { return capacity_; }
  int64_t in_use() const { return touched() - std::ssize(free_) - std::ssize(idle_); }
  int64_t available() const { return capacity_ - in_use(); }
  /// How many pages have ever been used, and so take memory.
  int64_t touched() const { return std::ssize(pages_); }

  /// Gives an empty table the pages of the longest known prefix of `tokens`. Returns how many tokens they hold.
  int64_t reuse_prefix(PageTable& table, std::span<const TokenId> tokens);
  /// Adds pages until the table has room for this many tokens. If there are too few, it adds none, and returns false.
  bool reserve(PageTable& table, int64_t tokens);
  /// Offers the table's full pages for reuse. `computed` are the tokens whose keys and values it holds.
  void share(PageTable& table, std::span<const TokenId> computed);
  void release(PageTable& table);

 private:
  /// A prefix is a shorter one and a page of tokens. Prefixes are told by serial numbers, so no hash can collide.
  using Key = std::pair<uint64_t, std::array<TokenId, kPageTokens>>;
  using Prefixes = std::map<Key, int64_t>;

  struct Page {
    int holders = 0;
    /// Its entry and the serial number of the prefix that it ends, if it can be reused.
    std::optional<Prefixes::iterator> entry;
    uint64_t prefix = 0;
    std::list<int64_t>::iterator place_if_idle;
  };

  static Key key_of(const PageTable& table, std::span<const TokenId> tokens);
  int64_t unused_page();
  void hold(PageTable& table, int64_t page);

  int64_t capacity_;
  int64_t idle_limit_;
  std::vector<Page> pages_;
  std::vector<int64_t> free_;
  /// The least recently used first.
  std::list<int64_t> idle_;
  Prefixes prefixes_;
  uint64_t last_prefix_ = 0;
};

}  // namespace lowbeam::generate
