"""Why the speed changed and what killed the run. Data flows one way: read, diagnose, render."""
