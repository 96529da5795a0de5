"""Draws grouped bars as SVG."""

from html import escape

COLOURS = {"tfx": "#1f6feb", "ik_llama.cpp": "#8c959f", "llama.cpp": "#c8d1da", "OpenVINO": "#57606a"}
LABELS, PANEL, BAR, TOP = 230, 300, 11, 54  # pixels


def over_fastest_peer(rates: dict[str, float]) -> dict[str, float]:
    fastest = max(rate for engine, rate in rates.items() if engine != "tfx")
    return {engine: rate / fastest for engine, rate in rates.items()}


def draw_chart(panels: dict[str, dict[str, dict[str, float]]]) -> str:
    """`panels` holds rates by panel, row and engine. Bars are drawn relative to the row's fastest peer."""
    rows = list(next(iter(panels.values())))
    row_height = (len(COLOURS) + 1) * BAR
    width, height = LABELS + PANEL * len(panels), TOP + row_height * len(rows)
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']

    def text(x: float, y: float, words: str, style: str = "") -> None:
        parts.append(f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>')

    def bar(x: float, y: float, length: float, engine: str) -> None:
        parts.append(
            f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="{BAR - 1}" fill="{COLOURS[engine]}"/>'
        )

    for i, engine in enumerate(COLOURS):
        bar(LABELS + 110 * i, 9, BAR, engine)
        text(LABELS + 110 * i + 16, 18, engine)
    for r, row in enumerate(rows):
        text(LABELS - 8, TOP + r * row_height + 20, row, 'text-anchor="end"')
    for p, (title, rates) in enumerate(panels.items()):
        left = LABELS + p * PANEL
        ratios = {row: over_fastest_peer(rates[row]) for row in rows if rates[row].keys() - {"tfx"}}
        if not ratios:
            continue
        unit = (PANEL - 50) / max(max(by_engine.values()) for by_engine in ratios.values())
        text(left, TOP - 10, f"{title}, relative to the fastest peer", 'font-weight="bold"')
        for row, by_engine in ratios.items():
            for i, engine in enumerate(engine for engine in COLOURS if engine in by_engine):
                y = TOP + rows.index(row) * row_height + i * BAR
                bar(left, y, unit * by_engine[engine], engine)
                text(left + unit * by_engine[engine] + 4, y + 9, f"{by_engine[engine]:.2f}×", 'font-size="10"')
    frame = f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12"'
    header = f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>'
    return "\n".join([header, *parts, "</svg>\n"])
