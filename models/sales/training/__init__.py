"""The LSTM-XGBoost ensemble for Korea's monthly sales, and the regressions that it was compared with."""
