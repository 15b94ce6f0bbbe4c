"""Output of a report as JSON, HTML, JUnit XML, Markdown, console text and a W&B run."""
