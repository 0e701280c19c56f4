"""What a report says, whichever form it takes."""
