"""The repair benchmark: public policies, distorted, adapted and scored."""
