// The composites for a decoder's attention and its cache.
#pragma once

#include "ir/ops/primitives.h"

namespace lowbeam::ir {

/// (query [T, H, D], key [T, G, D], value [T, G, E], then optionally sinks [H]) gives [T, H, E]: a decoder's attention
/// over one sequence, in which each token sees itself and those before it. H / G adjacent query heads share a key and
/// value head. A sink is one more score, of a key whose value is zero. All sizes but T are static.
struct CausalAttention {
  static constexpr std::string_view kName = "causal_attention";
  double scale = 1;
  /// Unless this is 0, a scaled score s becomes soft_cap * tanh(s / soft_cap).
  double soft_cap = 0;
  /// Unless this is 0, a token sees at most this many tokens.
  int window = 0;
  /// Unless this is 0, the sequence is cut into chunks of this length, and a token sees only its own.
  int chunk = 0;

  static void fields(auto& self, auto visit) {
    visit("scale", self.scale), visit("soft_cap", self.soft_cap);
    visit("window", self.window), visit("chunk", self.chunk);
  }
  bool operator==(const CausalAttention&) const = default;
};

/// Where one layer's keys and values lie in a paged cache, which is a matrix with a row for each page. From the column
/// `offset` on, each head has its values as [kTokens, value_depth], and then its keys as [depth, kTokens].
struct PageLayout {
  static constexpr int kTokens = 32;
  int64_t offset = 0;
  int heads = 0;
  int depth = 0;
  int value_depth = 0;

  int64_t head_size() const { return kTokens * (int64_t{depth} + value_depth); }
  int64_t end() const { return offset + heads * head_size(); }

  static void fields(auto& self, auto visit) {
    visit("offset", self.offset), visit("heads", self.heads);
    visit("depth", self.depth), visit("value_depth", self.value_depth);
  }
  bool operator==(const PageLayout&) const = default;
};

/// (cache, key [T, G, D], value [T, G, E], slots [T]): a copy of the cache in which each token's keys and values, cast
/// to the cache's dtype, are in its slot. The slots are distinct, and count through the pages.
struct WriteCache {
  static constexpr std::string_view kName = "write_cache";
  PageLayout layout;

  static void fields(auto& self, auto visit) { PageLayout::fields(self.layout, visit); }
  bool operator==(const WriteCache&) const = default;
};

/// (query [T, H, D], cache, page tables [B, P], sequences [T], positions [T], then optionally sinks [H]): as
/// `CausalAttention`, for tokens of any of B sequences. A sequence's row of the tables lists the pages that hold its
/// keys and values, the token's own included.
struct PagedAttention {
  static constexpr std::string_view kName = "paged_attention";
  CausalAttention attention;
  PageLayout layout;

  static void fields(auto& self, auto visit) {
    CausalAttention::fields(self.attention, visit), PageLayout::fields(self.layout, visit);
  }
  bool operator==(const PagedAttention&) const = default;
};

}  // namespace lowbeam::ir
