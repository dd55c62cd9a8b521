# python: pandas
produce() { python <<'END'
import pandas as pd
frame = pd.DataFrame({"a": range(1000), "b": [str(i * i) for i in range(1000)]})
frame.to_csv("f.csv")
frame.to_csv("f.csv.gz")
frame.to_json("f.json")
frame.to_pickle("f.pickle")
END
}
consume() { python <<'END'
import pandas as pd
for frame in pd.read_json("f.json"), pd.read_csv("f.csv"), pd.read_csv("f.csv.gz"), pd.read_pickle("f.pickle"):
    print(frame.describe())
END
}
