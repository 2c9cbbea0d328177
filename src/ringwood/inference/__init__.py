"""Using a trained model: predicting, exporting, chatting and serving."""
