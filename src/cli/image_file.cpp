// PNG and JPEG, through libpng and libjpeg-turbo.

#include "cli/image_file.hpp"

#include <png.h>
#include <turbojpeg.h>

#include <memory>
#include <tfx/modality/image.hpp>

namespace cli {
namespace {

using tfx::Error;
using tfx::ErrorCode;

/// Bytes past the end read as 0.
size_t read_number(std::string_view bytes, size_t offset, size_t size, bool big_endian = true) {
  size_t value = 0;
  for (size_t i = 0; i < size; ++i) {
    const size_t at = offset + (big_endian ? i : size - 1 - i);
    value = value << 8 | (at < bytes.size() ? static_cast<uint8_t>(bytes[at]) : 0U);
  }
  return value;
}

std::string_view jpeg_exif(std::string_view file) {
  constexpr size_t app1 = 0xFFE1, start_of_scan = 0xFFDA;
  for (size_t at = 2; at + 10 < file.size() && read_number(file, at, 2) != start_of_scan;
       at += 2 + read_number(file, at + 2, 2)) {
    if (read_number(file, at, 2) == app1 && file.substr(at + 4, 4) == "Exif") return file.substr(at + 10);
  }
  return {};
}

std::string_view png_exif(std::string_view file) {
  for (size_t at = 8; at + 8 < file.size(); at += 12 + read_number(file, at, 4)) {
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8);
  }
  return {};
}

/// From 1, which is upright, to 8.
size_t orientation(std::string_view exif) {
  constexpr size_t tag = 0x112, entry_bytes = 12;
  const auto read = [&](size_t offset, size_t size) { return read_number(exif, offset, size, exif.starts_with("MM")); };
  const size_t directory = read(4, 4);
  for (size_t i = 0, entry = directory + 2; i < read(directory, 2); ++i, entry += entry_bytes) {
    if (read(entry, 2) == tag && read(entry + 8, 2) - 1 < 8) return read(entry + 8, 2);
  }
  return 1;
}

Pixels upright(Pixels stored, size_t orientation) {
  if (orientation == 1) return stored;
  const bool transposed = orientation >= 5, mirrored = orientation % 4 >= 2,
             flipped = orientation == 3 || orientation == 4 || orientation >= 7;
  Pixels shown{transposed ? stored.height : stored.width, transposed ? stored.width : stored.height, {}};
  shown.rgb.reserve(stored.rgb.size());
  for (size_t i = 0; i < shown.width * shown.height; ++i) {
    const size_t x = mirrored ? shown.width - 1 - i % shown.width : i % shown.width;
    const size_t y = flipped ? shown.height - 1 - i / shown.width : i / shown.width;
    const uint8_t* pixel = &stored.rgb[3 * (transposed ? x * stored.width + y : y * stored.width + x)];
    shown.rgb.insert(shown.rgb.end(), pixel, pixel + 3);
  }
  return shown;
}

/// Replaces pixels of four bytes with `colour(byte, fourth byte)` of their first three.
template <class Colour>
void drop_fourth(std::vector<uint8_t>& bytes, const Colour& colour) {
  const size_t size = bytes.size() / 4 * 3;
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<uint8_t>(colour(bytes[i + i / 3], bytes[i / 3 * 4 + 3]));
  bytes.resize(size);
}

Pixels decode_png(std::string_view file) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, void (*)(png_image*)> guard(&png, png_image_free);
  const auto check = [&](int succeeded) {
    if (succeeded == 0) throw Error(ErrorCode::bad_file, "the PNG file is cut or damaged: {}", png.message);
  };
  check(png_image_begin_read_from_memory(&png, file.data(), file.size()));
  tfx::Image::check_size(png.width, png.height);
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Pixels pixels{png.width, png.height, std::vector<uint8_t>(size_t{4} * png.width * png.height)};
  check(png_image_finish_read(&png, nullptr, pixels.rgb.data(), 0, nullptr));
  drop_fourth(pixels.rgb, [](int colour, int alpha) { return 255 - ((255 - colour) * alpha + 127) / 255; });
  return pixels;
}

Pixels decode_jpeg(std::string_view file) {
  const std::unique_ptr<void, int (*)(void*)> jpeg(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    // Cameras leave stray bytes, which spoil nothing. Every other warning means that a part of the picture is made up.
    if (status == 0 || std::string_view(tjGetErrorStr2(jpeg.get())).find("extraneous bytes") != std::string_view::npos)
      return;
    throw Error(ErrorCode::bad_file, "the JPEG file is cut or damaged: {}", tjGetErrorStr2(jpeg.get()));
  };
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  int width = 0, height = 0, subsampling = 0, space = 0;
  check(tjDecompressHeader3(jpeg.get(), bytes, file.size(), &width, &height, &subsampling, &space));
  if (width <= 0 || height <= 0)
    throw Error(ErrorCode::bad_file, "the JPEG file is cut or damaged: it holds no picture");
  Pixels pixels{static_cast<size_t>(width), static_cast<size_t>(height), {}};
  tfx::Image::check_size(pixels.width, pixels.height);
  const bool inks = space == TJCS_CMYK || space == TJCS_YCCK;  // They are stored inverted.
  pixels.rgb.resize((inks ? 4 : 3) * pixels.width * pixels.height);
  check(tjDecompress2(jpeg.get(), bytes, file.size(), pixels.rgb.data(), width, 0, height, inks ? TJPF_CMYK : TJPF_RGB,
                      TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
  if (inks) drop_fourth(pixels.rgb, [](int ink, int black) { return (ink * black + 127) / 255; });
  return pixels;
}

}  // namespace

Pixels decode_image(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG")) return upright(decode_png(bytes), orientation(png_exif(bytes)));
  if (bytes.starts_with("\xFF\xD8")) return upright(decode_jpeg(bytes), orientation(jpeg_exif(bytes)));
  throw Error(ErrorCode::bad_file, "{}",
              bytes.empty() ? "the image file is empty" : "the image is neither PNG nor JPEG");
}

}  // namespace cli
