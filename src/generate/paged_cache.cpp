#include "generate/paged_cache.h"

#include <algorithm>

#include "base/checked.h"

namespace lowbeam::generate {

/// The key of the table's first page that has not been shared.
PagedCache::Key PagedCache::key_of(const PageTable& table, std::span<const TokenId> tokens) {
  Key key{table.prefix, {}};
  std::ranges::copy(tokens.subspan(table.shared * kPageTokens, kPageTokens), key.second.begin());
  return key;
}

void PagedCache::hold(PageTable& table, int64_t page) {
  if (pages_[page].holders++ == 0 && pages_[page].entry) idle_.erase(pages_[page].place_if_idle);
  table.pages.push_back(page);
  idle_limit_ = std::max(idle_limit_, in_use());
}

int64_t PagedCache::reuse_prefix(PageTable& table, std::span<const TokenId> tokens) {
  for (; table.shared < std::ssize(tokens) / kPageTokens; ++table.shared) {
    const auto found = prefixes_.find(key_of(table, tokens));
    if (found == prefixes_.end()) break;
    hold(table, found->second);
    table.prefix = pages_[found->second].prefix;
  }
  return table.shared * kPageTokens;
}

int64_t PagedCache::unused_page() {
  if (!free_.empty()) {
    const int64_t page = free_.back();
    free_.pop_back();
    return page;
  }
  if (touched() < capacity_ && std::ssize(idle_) <= idle_limit_) {
    pages_.emplace_back();
    return touched() - 1;
  }
  const int64_t page = idle_.front();
  idle_.pop_front();
  prefixes_.erase(pages_[page].entry.value());
  pages_[page].entry.reset();
  return page;
}

bool PagedCache::reserve(PageTable& table, int64_t tokens) {
  const int64_t missing = ceil_quotient(tokens, kPageTokens) - std::ssize(table.pages);
  if (missing > available()) return false;
  for (int64_t i = 0; i < missing; ++i) hold(table, unused_page());
  return true;
}

// If another sequence got there first, its page stays the one to reuse, and this one is freed with its table.
void PagedCache::share(PageTable& table, std::span<const TokenId> computed) {
  for (; table.shared < std::ssize(computed) / kPageTokens; ++table.shared) {
    const auto [entry, is_new] = prefixes_.emplace(key_of(table, computed), table.pages[table.shared]);
    Page& page = pages_[entry->second];
    if (is_new) page.entry = entry, page.prefix = ++last_prefix_;
    table.prefix = page.prefix;
  }
}

// Later pages are of no use without the earlier ones, so they are evicted first.
void PagedCache::release(PageTable& table) {
  for (auto number = table.pages.rbegin(); number != table.pages.rend(); ++number) {
    Page& page = pages_[*number];
    if (--page.holders > 0) continue;
    if (page.entry) {
      page.place_if_idle = idle_.insert(idle_.end(), *number);
    } else {
      free_.push_back(*number);
    }
  }
  table = {};
}

}  // namespace lowbeam::generate
