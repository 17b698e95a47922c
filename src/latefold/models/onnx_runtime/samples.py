"""Texts of many kinds, each with its task: some to find activations' ranges, and others to check int8."""

CALIBRATION = [
    ("query", "how long does it take to renew a passport"),
    ("query", "Which enzyme breaks down lactose in the small intestine?"),
    (
        "document",
        "The harbour froze in January 1947, and for six weeks coal reached the town only by rail. "
        'Its mayor, Ada Lindqvist, later wrote: "We burned the school benches first."',
    ),
    (
        "document",
        "In a randomized trial of 412 patients with type 2 diabetes, the drug lowered HbA1c by 0.8% "
        "(95% CI 0.5-1.1; p < 0.001). Expression of IL-6 in adipose tissue did not change.",
    ),
    (
        "document",
        "## Refunds\n\nYou may cancel within 30 days. We'll return $49.99 to your card, less any fees; "
        "the tenant shall not be liable for damage caused by others.",
    ),
    ("document", "def mean(values: list[float]) -> float:\n    return sum(values) / max(len(values), 1)\n"),
    ("document", "honestly the second half was SO boring lol, but my kids loved the dog!"),
    ("document", "Der Zug fällt aus. Le musée ferme tôt. Поезд опаздывает. 明天会下雨。"),
    ("document", "Pressure on a swept wing at Mach 2 follows from the boundary layer equations."),
]

HELD_OUT = [
    ("query", "best way to remove rust from a bicycle chain"),
    ("query", "Why did the Roman Republic fall?"),
    (
        "document",
        "Glaciers store about two thirds of the world's fresh water. As they retreat, rivers first swell "
        "and then shrink, which threatens farms far downstream. Satellites have measured it since 2002.",
    ),
    (
        "document",
        "If the server answers 503, wait and retry with backoff. Set max_connections = 200 in the config "
        "file, and restart it. Interest on late invoices accrues at 4% a year.",
    ),
    ("document", "La biblioteca abre los lunes, y el préstamo es gratuito."),
]
