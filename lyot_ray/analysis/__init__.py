"""From the store to answers: statistics, tables, figures and the report. No torch, no Ray."""
