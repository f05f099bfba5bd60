"""Random weeks of rollouts, rollbacks, edits, reinstalls, reboots and killed controllers.

python -m benchmarks.weeks [WEEKS]
"""

import sys

from tests.faults.week import play_weeks

if __name__ == "__main__":
    steps = play_weeks(weeks=int(sys.argv[1]) if sys.argv[1:] else 260, steps=50)
    print(f"{steps:,} steps: after each, every host served what `status` said")
