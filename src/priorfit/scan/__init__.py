"""Running a design over a source: learning transforms, summarising, and splitting into groups."""
