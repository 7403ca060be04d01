"""What every target writes its C with: expressions, filled holes, headings and templates."""
