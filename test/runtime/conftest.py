import sys
from pathlib import Path

# The probes are shared with record_vectors.py, which runs as a script.
sys.path.insert(0, str(Path(__file__).parent))
