"""Every section, in the order of the results page."""

from benchmarks.sections.versus import VERSUS

SECTIONS = {section.name: section for section in (VERSUS,)}
