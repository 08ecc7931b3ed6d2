"""What an author does with no gateway: trying an action, testing examples, and schemas for editors."""
