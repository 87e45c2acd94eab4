// The operators of `torch.fft`, and short-time transforms.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/padding.h"
#include "base/text.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

using Norm = std::optional<std::string>;

/// Whether a transform is complex-to-complex, real-to-complex or complex-to-real. The complex side of a real transform
/// holds half a spectrum.
enum class FftKind : uint8_t { kComplex, kFromReal, kToReal };

Complex transform_axis(Complex z, int axis, Expr length, FftKind kind, bool is_inverse) {
  const Expr half = sym::floor_div(length, 2) + 1;
  const bool was_real = is_real(z);
  z = each_part(z, [&](Array part) {
    const Array x = part.move_axis(axis, -1);
    if (kind != FftKind::kToReal) return pad(x, -1, 0, length - x.size(-1));
    // Each frequency but the first and the middle one also stands for its mirror image.
    const Array kept = pad(x, -1, 0, half - x.size(-1));
    const Array k = kept.positions(-1);
    return pad(where((k == 0) | (2 * k == length), kept, 2 * kept), -1, 0, length - half);
  });
  if (was_real) z.im = z.re.filled(0);
  Builder& b = z.re.builder();
  const Array parts(b, b.emit(ir::Dft{kind == FftKind::kFromReal ? half : length, is_inverse},
                              {z.re, conform(b, z.im, z.re.shape())}));
  z = {parts.at(0, 0), parts.at(0, 1)};
  if (was_real && kind != FftKind::kToReal) {
    // These two frequencies are real. A rounding error would decide whether their angle is pi or minus pi.
    const Array k = z.im.positions(-1);
    z.im = where((k == 0) | (2 * k == length), 0, z.im);
  }
  return each_part(z, [&](Array x) { return x.move_axis(-1, axis); });
}

/// The result of a transform is divided by its number of elements raised to this power.
double scaling_for(const Norm& norm, bool is_inverse) {
  if (norm && norm != "backward" && norm != "forward" && norm != "ortho") {
    fail("the norm {} is unknown", in_quotes(*norm));
  }
  return norm == "ortho" ? 0.5 : (norm == "forward") != is_inverse ? 1 : 0;
}

/// A length that is -1 or missing defaults to that of the input.
Complex transform(Complex z, Shape lengths, Dims dims, FftKind kind, bool is_inverse, double scaling) {
  const int rank = z.re.rank();
  for (int64_t back = !dims.empty() ? 0 : lengths.empty() ? rank : std::ssize(lengths); back > 0; --back) {
    dims.push_back(-back);
  }
  const Axes axes = axes_of(dims, rank);
  if (axes.empty()) return z;
  lengths.resize(axes.size(), -1);
  const DType dtype = float_type(z.re.dtype());
  z = each_part(z, [&](Array x) { return x.cast(compute_type(dtype)); });
  const int last = static_cast<int>(axes.size()) - 1;
  for (int step = 0; step <= last; ++step) {
    const int i = kind == FftKind::kFromReal ? last - step : step;  // only the last axis has a real transform
    const FftKind own = i == last ? kind : FftKind::kComplex;
    const Expr size = z.re.size(axes[i]);
    if (lengths[i] == -1) lengths[i] = own == FftKind::kToReal ? 2 * (size - 1) : size;
    z = transform_axis(z, axes[i], lengths[i], own, is_inverse);
  }
  const Array divisor = pow(ir::Term(sym::product(lengths)).to_array(z.re), scaling);
  return each_part(z, [&](Array x) { return (x / divisor).cast(dtype); });
}

void define_transform(Operators& ops, std::string_view name, FftKind kind, bool is_inverse) {
  // The caller keeps just the real part of a result that is recorded as real.
  const auto rule = [=](const Complex& z, const Shape& lengths, const Dims& dims, const Norm& norm) {
    return transform(z, lengths, dims, kind, is_inverse, scaling_for(norm, is_inverse));
  };
  ops.define(fmt::format("fft_{}(self, n=None, dim=-1, norm=None)", name), rule);
  ops.define(fmt::format("fft_{}2(self, s=None, dim=[-2, -1], norm=None)", name), rule);
  ops.define(fmt::format("fft_{}n(self, s=None, dim=None, norm=None)", name), rule);
}

struct Framing {
  Framing(Array like, Expr points, std::optional<Expr> hop, std::optional<Expr> length, const MaybeArray& given)
      : size(points), step(hop.value_or(sym::floor_div(points, 4))) {
    const Array taper =
        given ? given->cast(like.dtype()) : ir::Term(1).to_array(like).broadcast({length.value_or(size)});
    const Expr before = sym::floor_div(size - taper.size(0), 2);
    window = pad(taper, 0, before, size - taper.size(0) - before);
  }

  /// [frames, size]
  Array positions(Expr frames) const {
    return arange(window.builder(), frames).unsqueeze(1) * step + window.positions(0);
  }

  /// The sum of overlapping frames, from [..., frames, size].
  Array overlapped(Array frames) const {
    const Array updates = frames.merge(-2, 2).move_axis(-1, 0);
    const Array zeros =
        ir::Term(0).to_array(frames).broadcast(with_size(updates.shape(), 0, size + step * (frames.size(-2) - 1)));
    return scatter(zeros, {positions(frames.size(-2)).flatten()}, updates, ReduceKind::kSum).move_axis(0, -1);
  }

  Expr size;
  Expr step;
  Array window;
};

using MaybeSize = std::optional<Expr>;
using MaybeFlag = std::optional<bool>;

Item stft(const Item& signal, const Complex& z, const Framing& framing, bool normalizes, MaybeFlag onesided,
          MaybeFlag gives_complex, MaybeFlag aligns) {
  if (aligns.value_or(false)) fail("align_to_window is not supported");
  const bool is_complex = signal.as<Complex>() != nullptr;
  const Array positions = framing.positions(sym::floor_div(z.re.size(-1) - framing.size, framing.step) + 1);
  Complex frames = each_part(z, [&](Array x) { return take(x, -1, positions) * framing.window; });
  if (!is_complex) frames.im = frames.re.filled(0);
  const FftKind kind = onesided.value_or(!is_complex) ? FftKind::kFromReal : FftKind::kComplex;
  const Complex result =
      each_part(transform(frames, {}, {-1}, kind, false, normalizes ? 0.5 : 0), [](Array x) { return x.transpose(); });
  return gives_complex.value_or(is_complex) ? Item(result) : Item(ir::stack({result.re, result.im}, -1));
}

void define_short_time(Operators& ops) {
  ops.define(
      "stft(self, n_fft, hop_length=None, win_length=None, window=None, normalized=False, onesided=None, "
      "return_complex=None, align_to_window=None)",
      [](Builder& b, const Item& signal, Expr points, MaybeSize hop, MaybeSize length, MaybeArray window,
         bool normalizes, MaybeFlag onesided, MaybeFlag gives_complex, MaybeFlag aligns) {
        const auto z = read<Complex>(b, signal);
        return stft(signal, z, {z.re, points, hop, length, window}, normalizes, onesided, gives_complex, aligns);
      });
  ops.define(
      "stft.center(self, n_fft, hop_length=None, win_length=None, window=None, center=True, pad_mode='reflect', "
      "normalized=False, onesided=None, return_complex=None, align_to_window=None)",
      [](Builder& b, const Item& signal, Expr points, MaybeSize hop, MaybeSize length, MaybeArray window, bool centers,
         const std::string& mode, bool normalizes, MaybeFlag onesided, MaybeFlag gives_complex, MaybeFlag aligns) {
        const Expr margin = centers ? sym::floor_div(points, 2) : 0;
        const Complex z = each_part(read<Complex>(b, signal), [&](Array x) {
          return mode == "constant" ? pad(x, -1, margin, margin) : pad_with_mode(x, -1, margin, margin, mode);
        });
        return stft(signal, z, {z.re, points, hop, length, window}, normalizes, onesided, gives_complex, aligns);
      });
  ops.define(
      "istft(self, n_fft, hop_length=None, win_length=None, window=None, center=True, normalized=False, onesided=None, "
      "length=None, return_complex=False)",
      [](const Complex& z, Expr points, MaybeSize hop, MaybeSize width, MaybeArray window, bool centers,
         bool normalizes, MaybeFlag onesided, MaybeSize length, bool gives_complex) {
        const Framing framing(z.re, points, hop, width, window);
        const FftKind kind = gives_complex ? FftKind::kComplex : FftKind::kToReal;
        if (gives_complex && onesided.value_or(false)) fail("half a spectrum cannot give a complex signal");
        const Complex frames = transform(each_part(z, [](Array x) { return x.transpose(); }), {points}, {-1}, kind,
                                         true, normalizes ? 0.5 : 1);
        const Array envelope = framing.overlapped((framing.window * framing.window).broadcast({z.re.size(-1), points}));
        const Expr margin = centers ? sym::floor_div(points, 2) : 0;
        const Expr kept = length.value_or(envelope.size(0) - 2 * margin);
        return each_part(frames, [&](Array x) {
          return pad(framing.overlapped(x * framing.window) / envelope, -1, -margin, margin + kept - envelope.size(0));
        });
      });
}

}  // namespace

void define_fourier(Operators& ops) {
  define_transform(ops, "fft", FftKind::kComplex, false);
  define_transform(ops, "ifft", FftKind::kComplex, true);
  define_transform(ops, "rfft", FftKind::kFromReal, false);
  define_transform(ops, "irfft", FftKind::kToReal, true);
  define_transform(ops, "hfft", FftKind::kToReal, false);
  define_transform(ops, "ihfft", FftKind::kFromReal, true);
  // For these operators, `normalization` is twice the power that `scaling_for` returns.
  ops.define("_fft_c2c(self, dim, normalization, forward)",
             [](const Complex& z, const Dims& dims, double normalization, bool is_forward) {
               return transform(z, {}, dims, FftKind::kComplex, !is_forward, normalization / 2);
             });
  ops.define("_fft_r2c(self, dim, normalization, onesided)", [](const Complex& z, const Dims& dims,
                                                                double normalization, bool onesided) {
    return transform(z, {}, dims, onesided ? FftKind::kFromReal : FftKind::kComplex, false, normalization / 2);
  });
  ops.define("_fft_c2r(self, dim, normalization, last_dim_size)",
             [](const Complex& z, const Dims& dims, double normalization, Expr length) {
               Shape lengths(std::max<size_t>(dims.size(), 1), -1);
               lengths.back() = length;
               return transform(z, lengths, dims, FftKind::kToReal, true, normalization / 2);
             });
  define_short_time(ops);
}

}  // namespace lowbeam::aten
