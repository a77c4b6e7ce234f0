#include "tools/tegula/report.h"

#include "tools/tegula/memory_summary.h"

#include <algorithm>
#include <cmath>

namespace tegula::tool {
namespace {

using namespace runtime;

constexpr std::string_view kStyle = R"(
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff;
       max-width: 1100px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse }
th, td { padding: 2px 20px 2px 0; text-align: left; border-bottom: 1px solid #e3e7eb }
td:last-child { overflow-wrap: anywhere }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.peak { background: #fde8d7 }
tr:target { outline: 2px solid #2f6fb0 }
svg { width: 100%; font-size: 12px }
svg line { stroke: #d5dae0 }
svg rect { fill: #7fa9d4 }
svg rect.tensor { stroke: #fff; stroke-width: 0.5 }
svg rect.peak { fill: #e07b2a }
svg rect:hover { fill: #1c2530 }
)";

// The plot within each chart, in the chart's own units.
constexpr double kLeft = 80;
constexpr double kTop = 10;
constexpr double kWidth = 1000;
constexpr double kHeight = 200;
constexpr int kGridLines = 4;

std::string escaped(std::string_view text) {
  std::string html;
  for (char next : text)
    html += std::string_view("<>&\"'").find(next) == std::string_view::npos
                ? std::string(1, next)
                : concat("&#", int{next}, ";");
  return html;
}

std::string attribute(std::string_view name, double value) {
  int64_t hundredths = std::llround(100 * std::max(value, 0.0));
  return concat(" ", name, "='", hundredths / 100, ".", hundredths / 10 % 10, hundredths % 10, "'");
}

std::string numberCell(const std::string &text) {
  return concat("<td class=number>", text, "</td>");
}

/// Steps run to the right, and bytes upwards.
class Chart {
public:
  Chart(size_t steps, double mostBytes, std::string_view label)
      : steps_(static_cast<double>(steps)), mostBytes_(std::max(mostBytes, 1.0)),
        svg_(concat("<svg viewBox='0 0 1100 235' role=img aria-label='", label, "'>\n")) {
    for (int line = 0; line <= kGridLines; ++line) {
      double bytes = mostBytes_ * line / kGridLines;
      svg_ += concat("<line", attribute("x1", kLeft), attribute("x2", kLeft + kWidth),
                     attribute("y1", yOf(bytes)), attribute("y2", yOf(bytes)), " />");
      addLabel(kLeft - 6, yOf(bytes) + 4, "end", describeSize(static_cast<uint64_t>(bytes)));
    }
    addLabel(kLeft, kTop + kHeight + 18, "start", "step 0");
    addLabel(kLeft + kWidth, kTop + kHeight + 18, "end", concat("step ", steps - 1));
  }

  struct Box {
    size_t first;
    size_t last;
    int64_t offset;
    int64_t sizeBytes;
  };

  void addBox(Box box, std::string_view classes, std::string_view link, std::string_view tip) {
    auto bytes = static_cast<double>(box.sizeBytes);
    svg_ +=
        concat("<a href='#", link, "'><rect class='", classes, "'", attribute("x", xOf(box.first)),
               attribute("width", xOf(box.last + 1) - xOf(box.first)),
               attribute("y", yOf(static_cast<double>(box.offset) + bytes)),
               attribute("height", kHeight * bytes / mostBytes_), "><title>",
               describeSize(box.sizeBytes), ": ", escaped(tip), "</title></rect></a>\n");
  }

  [[nodiscard]] std::string html() const { return svg_ + "</svg>\n"; }

private:
  [[nodiscard]] double xOf(size_t step) const {
    return kLeft + kWidth * static_cast<double>(step) / steps_;
  }
  [[nodiscard]] double yOf(double bytes) const { return kTop + kHeight * (1 - bytes / mostBytes_); }

  void addLabel(double x, double y, std::string_view anchor, std::string_view text) {
    svg_ += concat("<text", attribute("x", x), attribute("y", y), " text-anchor=", anchor, ">",
                   text, "</text>\n");
  }

  double steps_;
  double mostBytes_;
  std::string svg_;
};

std::string anchorOf(size_t function, size_t step) {
  return concat("f", function, "s", step);
}

std::string partsTable(const format::ProgramT &program, const MemorySummary &summary) {
  std::string html = "<table>\n";
  for (const auto &part : summary.parts)
    html += concat("<tr><td>", part.label, numberCell(sizeAsText(part.sizeBytes)), "\n");
  html += concat("<tr class=peak><th>peak", numberCell(sizeAsText(program.peak_bytes)), "\n");
  if (program.budget_bytes >= 0)
    html += concat("<tr><th>budget", numberCell(sizeAsText(program.budget_bytes)), "\n");
  return html + "</table>\n";
}

std::string charts(size_t function, const format::ProgramT &program, const MemorySummary &summary) {
  const auto &steps = summary.map->steps;
  Chart live(steps.size(), static_cast<double>(summary.liveBytes[summary.peakStep]),
             "Live transients at each step");
  for (size_t step = 0; step < steps.size(); ++step)
    live.addBox({step, step, 0, summary.liveBytes[step]}, step == summary.peakStep ? "peak" : "",
                anchorOf(function, step), concat("step ", step, ", ", steps[step]->work));

  Chart arena(steps.size(), static_cast<double>(program.arena_bytes), "The layout of the arena");
  for (const format::Transient &each : summary.map->transients) {
    bool isAtPeak = each.first() <= summary.peakStep && summary.peakStep <= each.last();
    if (each.offset() >= 0)
      arena.addBox({each.first(), each.last(), each.offset(), each.size_bytes()},
                   isAtPeak ? "tensor peak" : "tensor", anchorOf(function, each.writer()),
                   summary.nameOf(each));
  }
  return concat("<h3>Memory timeline</h3>\n<p>The transients that are live at each step.</p>\n",
                live.html(), "<p>Where each lies in the arena. Those at the peak are orange.</p>\n",
                arena.html());
}

std::string peakTable(size_t function, const MemorySummary &summary) {
  std::string html = concat("<h3>Live at the peak, <a href='#",
                            anchorOf(function, summary.peakStep), "'>step ", summary.peakStep,
                            "</a></h3>\n<table>\n<tr><th class=number>size<th class=number>steps"
                            "<th>made by\n");
  for (const format::Transient &each : summary.liveAtPeak)
    html += concat("<tr>", numberCell(describeSize(each.size_bytes())),
                   numberCell(concat(each.first(), " to ", each.last())), "<td>",
                   escaped(summary.nameOf(each)), "\n");
  return html + "</table>\n";
}

/// Where some sizes have no bound, the live bytes are only a part, and the peak may be anywhere.
std::string dispatchTable(size_t function, const MemorySummary &summary, bool isBounded) {
  std::string html = "<h3>Dispatches</h3>\n<table>\n<tr><th class=number>step<th>kernel"
                     "<th class=number>loop depth<th class=number>live<th>from\n";
  for (size_t index = 0; index < summary.map->steps.size(); ++index) {
    const format::StepT &step = *summary.map->steps[index];
    int64_t liveBytes = summary.liveBytes[index];
    std::string live = isBounded        ? sizeAsText(liveBytes)
                       : liveBytes == 0 ? "unknown"
                                        : "at least " + sizeAsText(liveBytes);
    bool isPeak = isBounded && liveBytes != 0 && index == summary.peakStep;
    html += concat("<tr id=", anchorOf(function, index), isPeak ? " class=peak>" : ">",
                   numberCell(concat(index)), "<td>", escaped(step.work),
                   numberCell(concat(step.loop_depth)), numberCell(live), "<td>",
                   escaped(step.name), "\n");
  }
  return html + "</table>\n";
}

} // namespace

Result<std::string> reportOf(const Module &module, std::string_view title) {
  std::string html =
      concat("<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<title>", escaped(title),
             "</title>\n<style>", kStyle, "</style>\n<h1>", escaped(title), "</h1>\n");
  for (size_t function = 0; function < module.signatures().size(); ++function) {
    const format::ProgramT &program = *module.metadata().variants.front()->programs[function];
    TEGULA_ASSIGN(MemorySummary summary, MemorySummary::of(program));

    html += concat("<h2>Function ", escaped(module.signatures()[function].name), "</h2>\n",
                   partsTable(program, summary));
    if (program.transient_bytes < 0)
      html += "<p>Transients whose sizes have no bound are left out. Compile with "
              "<code>--max-input-shape</code> to see them.</p>\n";
    if (!summary.liveAtPeak.empty())
      html += charts(function, program, summary) + peakTable(function, summary);
    html += dispatchTable(function, summary, program.transient_bytes >= 0);
  }
  return html;
}

} // namespace tegula::tool
