"""Chart descriptions, as marks that both Matplotlib and Plotly can draw."""
