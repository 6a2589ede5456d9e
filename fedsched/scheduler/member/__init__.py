"""What every party does for a job as a whole: check it, consent to it and reserve its cores."""
